//! Opening a session, and asking it about its inputs and outputs.

use std::{
    ffi::{c_char, c_void},
    path::PathBuf,
};

use ort::sys::{
    OrtAllocator, OrtEnv, OrtMemoryInfo, OrtPrepackedWeightsContainer, OrtSession, OrtSessionOptions,
    OrtTypeInfo, os_char,
};

use super::{
    ffi::{handle, list},
    memory::{allocate_text, host},
};
use crate::ort::{
    failure::{Failure, Result},
    session::Session,
    value::Type,
};

/// # Safety
/// `start` points to a string that ends in NUL.
unsafe fn path(start: *const os_char) -> PathBuf {
    // SAFETY: the caller's promise.
    let units = unsafe { list(start, (0..).take_while(|&position| *start.add(position) != 0).count()) };
    #[cfg(windows)]
    let path = <std::ffi::OsString as std::os::windows::ffi::OsStringExt>::from_wide(units);
    #[cfg(not(windows))]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytemuck::cast_slice(units));
    path.into()
}

fn nth(ports: &[(String, Type)], index: usize) -> Result<&(String, Type)> {
    ports
        .get(index)
        .ok_or_else(|| Failure::invalid(format_args!("index {index} is not under {}", ports.len())))
}

type Options = *const OrtSessionOptions;

entries! {
    fn CreateSession(_environment: *const OrtEnv, file: *const os_char, options: Options, out: *mut *mut OrtSession) {
        *out = handle(Session::from_file(&path(file), &*options.cast())?);
    }

    fn CreateSessionWithPrepackedWeightsContainer(
        _environment: *const OrtEnv,
        file: *const os_char,
        options: Options,
        _weights: *mut OrtPrepackedWeightsContainer,
        out: *mut *mut OrtSession
    ) {
        *out = handle(Session::from_file(&path(file), &*options.cast())?);
    }

    fn CreateSessionFromArray(
        _environment: *const OrtEnv,
        data: *const c_void,
        length: usize,
        options: Options,
        out: *mut *mut OrtSession
    ) {
        *out = handle(Session::from_bytes(list(data.cast(), length), &*options.cast())?);
    }

    fn CreateSessionFromArrayWithPrepackedWeightsContainer(
        _environment: *const OrtEnv,
        data: *const c_void,
        length: usize,
        options: Options,
        _weights: *mut OrtPrepackedWeightsContainer,
        out: *mut *mut OrtSession
    ) {
        *out = handle(Session::from_bytes(list(data.cast(), length), &*options.cast())?);
    }

    fn SessionGetInputCount(session: *const OrtSession, out: *mut usize) {
        *out = (*session.cast::<Session>()).inputs.len();
    }

    fn SessionGetOutputCount(session: *const OrtSession, out: *mut usize) {
        *out = (*session.cast::<Session>()).outputs.len();
    }

    fn SessionGetOverridableInitializerCount(_session: *const OrtSession, out: *mut usize) {
        *out = 0;
    }

    fn SessionGetInputName(session: *const OrtSession, index: usize, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&nth(&(*session.cast::<Session>()).inputs, index)?.0)?;
    }

    fn SessionGetOutputName(session: *const OrtSession, index: usize, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&nth(&(*session.cast::<Session>()).outputs, index)?.0)?;
    }

    fn SessionGetInputTypeInfo(session: *const OrtSession, index: usize, out: *mut *mut OrtTypeInfo) {
        *out = handle(nth(&(*session.cast::<Session>()).inputs, index)?.1.clone());
    }

    fn SessionGetOutputTypeInfo(session: *const OrtSession, index: usize, out: *mut *mut OrtTypeInfo) {
        *out = handle(nth(&(*session.cast::<Session>()).outputs, index)?.1.clone());
    }

    fn SessionGetMemoryInfoForInputs(_session: *const OrtSession, out: *mut *const OrtMemoryInfo, count: usize) {
        (0..count).for_each(|position| out.add(position).write(host()));
    }

    fn SessionGetMemoryInfoForOutputs(_session: *const OrtSession, out: *mut *const OrtMemoryInfo, count: usize) {
        (0..count).for_each(|position| out.add(position).write(host()));
    }
}
