//! `bindgen FOLDER MODULE.wasm` does what `wasm-bindgen --target web --remove-name-section --out-dir` does.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, folder, module] = &Vec::from_iter(std::env::args_os())[..] else {
        bail!("usage: bindgen FOLDER MODULE.wasm");
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .remove_name_section(true)
        .generate(folder)
}
