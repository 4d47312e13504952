//! The one symbol of ONNX Runtime that `ort` loads from `ORT_DYLIB_PATH`.

use std::{ffi::c_char, ptr, sync::LazyLock};

use ort::sys::{ORT_API_VERSION, OrtApi, OrtApiBase};

/// The entry point of the C API.
// SAFETY: the name is exported once, and with the signature that ONNX Runtime's header gives it.
#[unsafe(export_name = "OrtGetApiBase")]
pub extern "system" fn api_base() -> *const OrtApiBase {
    static BASE: OrtApiBase = OrtApiBase { GetApi: api, GetVersionString: version };
    &BASE
}

/// Each version only appends to the table, so the newest serves all before it.
extern "system" fn api(version: u32) -> *const OrtApi {
    static API: LazyLock<OrtApi> = LazyLock::new(tensor8::ort::api);
    if (1..=ORT_API_VERSION).contains(&version) { &*API } else { ptr::null() }
}

/// `ort` takes the second number for the API's version, and refuses a library whose number is under its own.
extern "system" fn version() -> *const c_char {
    const _: () = assert!(ORT_API_VERSION == 31);
    c"1.31.0".as_ptr()
}
