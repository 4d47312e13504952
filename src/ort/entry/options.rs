//! Environments and session options, most of which mean nothing on a GPU.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use ort::sys::{
    OrtEnv, OrtEpDevice, OrtLoggingFunction, OrtLoggingLevel, OrtPrepackedWeightsContainer,
    OrtSessionOptions, OrtThreadingOptions, os_char,
};

use super::ffi::{handle, text};
use crate::ort::{failure::Failure, session::Options};

entries! {
    fn CreateEnv(_level: OrtLoggingLevel, _name: *const c_char, out: *mut *mut OrtEnv) {
        *out = ptr::dangling_mut();
    }

    fn CreateEnvWithCustomLogger(
        _logger: OrtLoggingFunction,
        _data: *mut c_void,
        _level: OrtLoggingLevel,
        _name: *const c_char,
        out: *mut *mut OrtEnv
    ) {
        *out = ptr::dangling_mut();
    }

    fn CreateEnvWithGlobalThreadPools(
        _level: OrtLoggingLevel,
        _name: *const c_char,
        _threads: *const OrtThreadingOptions,
        out: *mut *mut OrtEnv
    ) {
        *out = ptr::dangling_mut();
    }

    fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
        _logger: OrtLoggingFunction,
        _data: *mut c_void,
        _level: OrtLoggingLevel,
        _name: *const c_char,
        _threads: *const OrtThreadingOptions,
        out: *mut *mut OrtEnv
    ) {
        *out = ptr::dangling_mut();
    }

    fn CreateThreadingOptions(out: *mut *mut OrtThreadingOptions) {
        *out = ptr::dangling_mut();
    }

    fn CreatePrepackedWeightsContainer(out: *mut *mut OrtPrepackedWeightsContainer) {
        *out = ptr::dangling_mut();
    }

    fn GetAvailableProviders(out: *mut *mut *mut c_char, count: *mut c_int) {
        (*out, *count) = (ptr::null_mut(), 0);
    }

    fn GetEpDevices(_environment: *const OrtEnv, out: *mut *const *const OrtEpDevice, count: *mut usize) {
        (*out, *count) = (ptr::dangling(), 0);
    }

    fn CreateSessionOptions(out: *mut *mut OrtSessionOptions) {
        *out = handle(Options::default());
    }

    fn CloneSessionOptions(options: *const OrtSessionOptions, out: *mut *mut OrtSessionOptions) {
        *out = handle((*options.cast::<Options>()).clone());
    }

    fn AddFreeDimensionOverrideByName(options: *mut OrtSessionOptions, name: *const c_char, size: i64) {
        (*options.cast::<Options>()).fixed_sizes.insert(text(name)?.to_owned(), size);
    }

    // The stubs of these would promise a file or a provider, and never deliver.
    fn SetOptimizedModelFilePath(_options: *mut OrtSessionOptions, _path: *const os_char) {
        return Err(Failure::unsupported("saving an optimized model"));
    }

    fn EnableProfiling(_options: *mut OrtSessionOptions, _prefix: *const os_char) {
        return Err(Failure::unsupported("profiling through ort; `tensor8 bench --profile` does it"));
    }

    fn RegisterExecutionProviderLibrary(_environment: *mut OrtEnv, _name: *const c_char, _path: *const os_char) {
        return Err(Failure::unsupported("execution providers"));
    }
}
