//! What the page in `page/` calls. Nothing here blocks: the device is opened and its results are read with `await`.

mod classifier;
mod inspect;
#[expect(dead_code, reason = "the page loads a model that is quantized already")]
#[path = "../../classify/resnet.rs"]
mod resnet;

use wasm_bindgen::prelude::*;

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
}
