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
                    super::status(|| {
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

mod memory;
mod metadata;
mod options;
mod run;
mod session;
mod value;

use std::{
    ffi::{CStr, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use ort::sys::{OrtApi, OrtStatusPtr, stub};

use super::{
    failure::{Failure, Result},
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

fn status(body: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    match outcome.unwrap_or_else(|_| Err(Failure::other("tensor8 panicked, which is a bug in it"))) {
        Ok(()) => OrtStatusPtr::default(),
        Err(Failure { code, message }) => stub::Error::new_sys(code, message.replace('\0', "\\0")),
    }
}

/// A handle that the caller will [`release`].
fn handle<T, C>(value: T) -> *mut C {
    Box::into_raw(Box::new(value)).cast()
}

/// # Safety
/// `handle` is null, or came from [`handle`] for a `T` and is not used again.
unsafe extern "system" fn release<T, C>(handle: *mut C) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(handle.cast::<T>()) });
    }
}

/// # Safety
/// `start` points to `length` values, unless that is 0.
unsafe fn list<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// # Safety
/// `start` points to a string that ends in NUL.
unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(start) };
    text.to_str().map_err(|_| Failure::invalid(format_args!("{text:?} is not UTF-8")))
}
