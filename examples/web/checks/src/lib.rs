//! The library's side of `tests/library.mjs`, which makes the assertions.

#[path = "../../../../src/bin/tensor8/doctor/cases.rs"]
mod cases;
#[path = "../../../../src/bin/tensor8/doctor/compare.rs"]
mod compare;
#[path = "../../../../src/bin/tensor8/doctor/data.rs"]
mod data;
#[path = "../../../../src/bin/tensor8/doctor/layers.rs"]
mod layers;
mod models;
#[allow(dead_code, unexpected_cfgs, reason = "the native tests use more of it")]
#[path = "../../../../tests/support/onnx_file.rs"]
mod onnx_file;
#[path = "../../../../src/bin/tensor8/doctor/transformers.rs"]
mod transformers;

use tensor8::{Device, Specialization, Tensor};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
}

/// A line for each check of `tensor8 doctor`, which ends in `ok` or in what is wrong.
#[wasm_bindgen]
pub async fn kernels(specialized: bool) -> Result<Vec<String>, JsError> {
    let specialization = if specialized { Specialization::UpFront } else { Specialization::Never };
    let (device, mut lines) =
        (Device::builder().specialization(specialization).open_async().await?, Vec::new());
    for (name, case) in cases::ALL {
        let outcome = case(&device)?;
        let fault = outcome.fault().await?;
        lines.push(format!("{name} ({}): {}", outcome.kernel(), fault.as_deref().unwrap_or("ok")));
    }
    Ok(lines)
}

/// The errors of calls that would block, and then a result from the same device.
#[wasm_bindgen]
pub async fn blocking_calls() -> Result<Vec<String>, JsError> {
    let device = Device::builder().autotune(true).open_async().await?;
    let x = Tensor::from_slice(&device, &[1.0f32, 2.0], [1, 2])?;
    let y = x.matmul(&x.transpose(0, 1)?)?;
    let errors =
        [Device::new().err(), y.to_vec::<f32>().err(), device.synchronize().err(), device.trim().err()];
    device.settle();
    let lines = errors
        .map(|error| error.map_or("no error".to_owned(), |error| format!("{:?} {error}", error.kind())));
    Ok(lines.into_iter().chain([format!("{:?}", y.read::<f32>()?.await?)]).collect())
}

/// Adds one to 1, 2 and 3, `times` times, and submits each step by itself.
#[wasm_bindgen]
pub async fn count_up(times: u32) -> Result<Vec<i32>, JsError> {
    let device = Device::new_async().await?;
    let mut x = Tensor::from_slice(&device, &[1, 2, 3], [3])?;
    for _ in 0..times {
        x = x.add(1)?;
        device.flush()?;
    }
    Ok(x.read()?.await?)
}
