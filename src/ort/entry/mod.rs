//! ONNX Runtime's C API. Each entry turns its pointers into references, and leaves the work to safe code.
//!
//! The API's opaque types are boxes of ours:
//!
//! | C | Here |
//! |---|---|
//! | `OrtSession`, `OrtSessionOptions` | `Session`, `Options` |
//! | `OrtValue`; `OrtTypeInfo` and `OrtTensorTypeAndShapeInfo` | `Value`; `Type` |
//! | `OrtRunOptions`, `OrtIoBinding` | `AtomicBool`, `Binding` |
//! | `OrtMemoryInfo`, `OrtModelMetadata` | `Place`, `Metadata` |
//! | `OrtEnv`, `OrtThreadingOptions`, `OrtPrepackedWeightsContainer` | Nothing: a dangling pointer |

/// Defines `install`, which puts these functions into the table. Their bodies are unsafe code, may use `?`, and
/// never unwind into the caller.
macro_rules! entries {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)+) => {
        pub(super) fn install(api: &mut ort::sys::OrtApi) {
            $(api.$name = {
                #[allow(unused_unsafe, unreachable_code, reason = "some entries have no pointer, or always fail")]
                unsafe extern "system" fn entry($($argument: $type),*) -> ort::sys::OrtStatusPtr {
                    super::ffi::status(|| {
                        // SAFETY: the caller keeps the C API's contract. So each handle is a live one that an
                        // entry made, of the type in this module's table; strings end in NUL; and each array
                        // and result has room for its stated length.
                        unsafe { $body };
                        Ok(())
                    })
                }
                entry
            };)+
        }
    };
}

mod ffi;
mod memory;
mod metadata;
mod options;
mod run;
mod session;
mod value;

use std::ffi::c_char;

use ffi::release;
use ort::sys::{OrtApi, stub};

use super::{
    session::{Options, Session},
    value::{Type, Value},
};

pub(super) fn table() -> OrtApi {
    // Every entry that is not replaced reports that it is not implemented, or accepts a setting.
    let mut api = OrtApi {
        GetBuildInfoString: build_info,
        ReleaseSession: release::<Session, _>,
        ReleaseSessionOptions: release::<Options, _>,
        ReleaseValue: release::<Value, _>,
        ReleaseTypeInfo: release::<Type, _>,
        ReleaseTensorTypeAndShapeInfo: release::<Type, _>,
        ReleaseRunOptions: release::<run::Cancelled, _>,
        ReleaseIoBinding: release::<run::Binding, _>,
        ReleaseMemoryInfo: release::<memory::Place, _>,
        ReleaseModelMetadata: release::<crate::onnx::Metadata, _>,
        ClearBoundInputs: run::clear_inputs,
        ClearBoundOutputs: run::clear_outputs,
        ..stub::api()
    };
    let parts = [
        memory::install,
        metadata::install,
        options::install,
        run::install,
        session::install,
        value::install,
    ];
    parts.iter().for_each(|install| install(&mut api));
    api
}

extern "system" fn build_info() -> *const c_char {
    concat!("tensor8 ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
