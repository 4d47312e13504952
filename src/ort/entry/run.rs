//! Running a session: at once, on another thread, or on bound values.

use std::{
    ffi::{c_char, c_void},
    sync::atomic::{AtomicBool, Ordering},
};

use ort::sys::{
    OrtAllocator, OrtIoBinding, OrtMemoryInfo, OrtRunOptions, OrtSession, OrtValue, RunAsyncCallbackFn,
};

use super::{
    ffi::{handle, list, status, text},
    memory::allocate,
};
use crate::ort::{
    failure::{Failure, Result},
    session::Session,
    value::Value,
};

/// Run options. Work that the GPU has been given cannot be called back, so this only keeps a run from starting.
pub(super) type Cancelled = AtomicBool;

/// The caller keeps the values alive while they are bound.
#[derive(Default)]
pub(super) struct Binding {
    inputs: Vec<(String, *const Value)>,
    /// Null where the run is to allocate one.
    outputs: Vec<(String, *mut Value)>,
    /// Those of the last run, in the same order.
    results: Vec<Value>,
}

fn bind<T>(bound: &mut Vec<(String, T)>, name: &str, value: T) {
    match bound.iter_mut().find(|(known, _)| known == name) {
        Some((_, place)) => *place = value,
        None => bound.push((name.to_owned(), value)),
    }
}

pub(super) unsafe extern "system" fn clear_inputs(binding: *mut OrtIoBinding) {
    // SAFETY: the C API's contract makes this a live handle from `CreateIoBinding`.
    unsafe { (*binding.cast::<Binding>()).inputs.clear() }
}

pub(super) unsafe extern "system" fn clear_outputs(binding: *mut OrtIoBinding) {
    // SAFETY: as above.
    unsafe { (*binding.cast::<Binding>()).outputs.clear() }
}

/// Returns every output, and also writes those that have a place.
///
/// # Safety
/// The handles are live. `options` and the outputs may be null.
unsafe fn run(
    session: *const OrtSession,
    options: *const OrtRunOptions,
    inputs: &[(String, *const Value)],
    outputs: &[(String, *mut Value)],
) -> Result<Vec<Value>> {
    // SAFETY: the caller's promise. The inputs are no longer borrowed when an output, maybe one of them, is written.
    unsafe {
        if options.cast::<Cancelled>().as_ref().is_some_and(|cancelled| cancelled.load(Ordering::Relaxed)) {
            return Err(Failure::other("the run was cancelled by its terminate flag"));
        }
        let inputs = Vec::from_iter(inputs.iter().map(|(name, value)| (name.as_str(), &**value)));
        let wanted = Vec::from_iter(outputs.iter().map(|(name, _)| name.as_str()));
        let results = (*session.cast::<Session>()).run(&inputs, &wanted)?;
        for ((name, place), result) in outputs.iter().zip(&results) {
            place.as_mut().map_or(Ok(()), |place| place.assign(name, result))?;
        }
        Ok(results)
    }
}

/// The arguments of `Run`.
struct Call {
    session: *mut OrtSession,
    options: *const OrtRunOptions,
    inputs: (Names, *const *const OrtValue, usize),
    outputs: (Names, *mut *mut OrtValue, usize),
}

type Names = *const *const c_char;

// SAFETY: `RunAsync`'s contract keeps all of these alive, and otherwise untouched, until its callback.
unsafe impl Send for Call {}

impl Call {
    /// # Safety
    /// As for an entry.
    unsafe fn run(&self) -> Result<()> {
        let ((input_names, values, given), (output_names, places, wanted)) = (self.inputs, self.outputs);
        // SAFETY: the caller's promise.
        unsafe {
            let names = |names: Names, count: usize| -> Result<Vec<String>> {
                list(names, count).iter().map(|&name| text(name).map(str::to_owned)).collect()
            };
            let inputs = names(input_names, given)?.into_iter().zip(list(values.cast(), given).to_vec());
            let outputs = names(output_names, wanted)?.into_iter().zip(list(places.cast(), wanted).to_vec());
            let results = run(self.session, self.options, &Vec::from_iter(inputs), &Vec::from_iter(outputs))?;
            for (place, result) in (0..).map(|position| places.wrapping_add(position)).zip(results) {
                if (*place).is_null() {
                    *place = handle(result);
                }
            }
        }
        Ok(())
    }
}

entries! {
    fn Run(
        session: *mut OrtSession,
        options: *const OrtRunOptions,
        input_names: Names,
        values: *const *const OrtValue,
        given: usize,
        output_names: Names,
        wanted: usize,
        places: *mut *mut OrtValue
    ) {
        Call { session, options, inputs: (input_names, values, given), outputs: (output_names, places, wanted) }.run()?;
    }

    fn RunAsync(
        session: *mut OrtSession,
        options: *const OrtRunOptions,
        input_names: Names,
        values: *const *const OrtValue,
        given: usize,
        output_names: Names,
        wanted: usize,
        places: *mut *mut OrtValue,
        callback: RunAsyncCallbackFn,
        data: *mut c_void
    ) {
        let call = Call { session, options, inputs: (input_names, values, given), outputs: (output_names, places, wanted) };
        let (callback, data) = (callback.ok_or_else(|| Failure::invalid("there is no callback"))?, data.expose_provenance());
        let work = move || {
            let outcome = status(|| call.run());
            callback(std::ptr::with_exposed_provenance_mut(data), call.outputs.1, wanted, outcome);
        };
        crate::platform::thread::spawn("ort", work).map_err(Failure::other)?;
    }

    fn CreateRunOptions(out: *mut *mut OrtRunOptions) {
        *out = handle(Cancelled::default());
    }

    fn RunOptionsSetTerminate(options: *mut OrtRunOptions) {
        (*options.cast::<Cancelled>()).store(true, Ordering::Relaxed);
    }

    fn RunOptionsUnsetTerminate(options: *mut OrtRunOptions) {
        (*options.cast::<Cancelled>()).store(false, Ordering::Relaxed);
    }

    fn CreateIoBinding(_session: *mut OrtSession, out: *mut *mut OrtIoBinding) {
        *out = handle(Binding::default());
    }

    fn BindInput(binding: *mut OrtIoBinding, name: *const c_char, value: *const OrtValue) {
        bind(&mut (*binding.cast::<Binding>()).inputs, text(name)?, value.cast());
    }

    fn BindOutput(binding: *mut OrtIoBinding, name: *const c_char, value: *const OrtValue) {
        bind(&mut (*binding.cast::<Binding>()).outputs, text(name)?, value.cast_mut().cast());
    }

    fn BindOutputToDevice(binding: *mut OrtIoBinding, name: *const c_char, _place: *const OrtMemoryInfo) {
        bind(&mut (*binding.cast::<Binding>()).outputs, text(name)?, std::ptr::null_mut());
    }

    fn RunWithBinding(session: *mut OrtSession, options: *const OrtRunOptions, binding: *const OrtIoBinding) {
        let binding = &mut *binding.cast_mut().cast::<Binding>();
        binding.results = run(session, options, &binding.inputs, &binding.outputs)?;
    }

    fn GetBoundOutputValues(
        binding: *const OrtIoBinding,
        _allocator: *mut OrtAllocator,
        out: *mut *mut *mut OrtValue,
        count: *mut usize
    ) {
        let results = std::mem::take(&mut (*binding.cast_mut().cast::<Binding>()).results);
        (*out, *count) = (allocate(results.len())?, results.len());
        for (position, result) in results.into_iter().enumerate() {
            (*out).add(position).write(handle(result));
        }
    }
}
