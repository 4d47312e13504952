//! Handles, arrays, strings and statuses as they cross the C boundary.

use std::{
    ffi::{CStr, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use ort::sys::{OrtStatusPtr, stub};

use crate::ort::failure::{Failure, Result};

pub(super) fn status(body: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    match outcome.unwrap_or_else(|_| Err(Failure::other("tensor8 panicked, which is a bug in it"))) {
        Ok(()) => OrtStatusPtr::default(),
        Err(Failure { code, message }) => stub::Error::new_sys(code, message.replace('\0', "\\0")),
    }
}

/// A handle that the caller will [`release`].
pub(super) fn handle<T, C>(value: T) -> *mut C {
    Box::into_raw(Box::new(value)).cast()
}

/// # Safety
/// `handle` is null, or came from [`handle`] for a `T` and is not used again.
pub(super) unsafe extern "system" fn release<T, C>(handle: *mut C) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(handle.cast::<T>()) });
    }
}

/// # Safety
/// `start` points to `length` values, unless that is 0.
pub(super) unsafe fn list<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// # Safety
/// `start` points to a string that ends in NUL.
pub(super) unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(start) };
    text.to_str().map_err(|_| Failure::invalid(format_args!("{text:?} is not UTF-8")))
}
