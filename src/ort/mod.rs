//! A backend for [`ort`] 2.0.0-rc.15 that runs its sessions on any GPU, with no C++ runtime. Needs the
//! feature `ort`.
//!
//! Give `ort` its feature `alternative-backend`, and add one line ahead of its first use:
//!
//! ```no_run
//! ort::set_api(tensor8::ort::api());
//!
//! let environment = ort::init().build()?;
//! let mut session = ort::session::Session::builder(&environment)?.commit_from_file("resnet50.onnx")?;
//! let image = ort::value::Tensor::from_array(([1, 3, 224, 224], vec![0.0f32; 3 * 224 * 224]))?;
//! let outputs = session.run(ort::inputs![image])?;
//! let (_shape, _logits) = outputs[0].try_extract_tensor::<f32>()?;
//! # Ok::<(), ort::Error>(())
//! ```
//!
//! A session is an [`onnx::Model`](crate::onnx::Model), and values live in the host's memory. Options that only
//! tune ONNX Runtime, such as threads and optimization levels, are accepted and do nothing. What tensor8 lacks is
//! an `ort` error with the code `NotImplemented`: strings, sequences and maps, custom operators, replaced
//! initializers, profiling, `.ort` files, and execution providers, which `ort` skips unless told otherwise.

mod entry;
mod failure;
mod session;
mod value;

use ort::sys::OrtApi;

use crate::{Device, lock::lock};

/// What `ort::set_api` takes. The first session opens [`Device::new`], and all share it.
pub fn api() -> OrtApi {
    entry::table()
}

/// As [`api`], with every session from now on using this device.
pub fn api_on(device: &Device) -> OrtApi {
    *lock(&session::DEVICE) = Some(device.clone());
    api()
}
