//! Turns wgpu's errors, and its panics on a lost device, into ours.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
};
#[cfg(not(target_family = "wasm"))]
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
};

#[cfg(not(target_family = "wasm"))]
use parking_lot::ReentrantMutex;
use wgpu::ErrorFilter;

use crate::error::{Error, ErrorKind, Result};
#[cfg(target_family = "wasm")]
use crate::platform::event_loop;
#[cfg(not(target_family = "wasm"))]
use crate::platform::time::block_on;

/// Held during every guarded call on OpenGL. An adapter has one context, which a compile or a submission may keep for
/// long, and wgpu panics when a thread has waited six seconds for it. Several devices may share that context, and a
/// callback may make a call within a call.
#[cfg(not(target_family = "wasm"))]
static OPENGL: ReentrantMutex<()> = ReentrantMutex::new(());

pub(in crate::gpu) struct Faults {
    device: wgpu::Device,
    #[cfg(not(target_family = "wasm"))]
    is_opengl: bool,
    /// The first failure after which the contents of the device's buffers cannot be trusted.
    fatal: Arc<OnceLock<Error>>,
}

impl Faults {
    pub fn new(device: &wgpu::Device) -> Self {
        Self {
            device: device.clone(),
            #[cfg(not(target_family = "wasm"))]
            is_opengl: device.adapter_info().backend == wgpu::Backend::Gl,
            fatal: Arc::default(),
        }
    }

    /// Sets the device-lost callback, to learn the reason for a loss. A host application keeps that callback for
    /// itself, so on its device a loss shows only in the first call that fails.
    pub fn watch_for_loss(&self) {
        let slot = Arc::clone(&self.fatal);
        self.device.set_device_lost_callback(move |reason, message| {
            slot.get_or_init(|| lost(format!("{reason:?} {message}").trim()));
        });
    }

    pub fn check(&self) -> Result<()> {
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Makes every later use of the device fail, and returns the error that it will fail with.
    pub fn make_fatal(&self, error: Error) -> Error {
        self.fatal.get_or_init(|| error).clone()
    }

    pub fn lose(&self, reason: impl Display) -> Error {
        self.make_fatal(lost(reason))
    }

    pub fn create_buffer(
        &self,
        size: u64,
        usage: wgpu::BufferUsages,
        mapped_at_creation: bool,
    ) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor { label: Some("tensor8"), size, usage, mapped_at_creation };
        self.guarded(format_args!("allocate {size} bytes"), || self.device.create_buffer(&descriptor))
    }
}

#[cfg(not(target_family = "wasm"))]
impl Faults {
    /// Runs wgpu calls, and reports their failure as a failure to do `what`. Error scopes belong to a thread, so
    /// a host application's error handler gets all of its own errors and none of ours.
    pub fn guarded<T>(&self, what: std::fmt::Arguments<'_>, calls: impl FnOnce() -> T) -> Result<T> {
        let (value, error) = self.scoped(calls)?;
        match error {
            None => self.check().map(|()| value),
            Some(error @ wgpu::Error::OutOfMemory { .. }) => Err(failure(what, &error)),
            Some(_) if self.is_lost()? => Err(self.lose("it refuses all work")),
            Some(error) => Err(failure(what, &error)),
        }
    }

    /// Calls `then` once [`check`](Self::check) knows of every error so far, which here it always does.
    pub fn after_errors(then: impl FnOnce() + 'static) {
        then();
    }

    fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<(T, Option<wgpu::Error>)> {
        let _turn = self.is_opengl.then(|| OPENGL.lock());
        self.check()?;
        let [outer, middle, inner] =
            [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                .map(|filter| self.device.push_error_scope(filter));
        // wgpu panics when a driver loses the device during a poll or a submission.
        let outcome = catch_unwind(AssertUnwindSafe(calls));
        let [out_of_memory, internal, invalid] = [inner, middle, outer].map(|scope| block_on(scope.pop()));
        let value = outcome.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            self.lose(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("wgpu panicked"))
        })?;
        Ok((value, out_of_memory.or(internal).or(invalid)))
    }

    /// A lost device hands out invalid objects without raising an error, which no other failure does.
    fn is_lost(&self) -> Result<bool> {
        let (usage, mapped_at_creation) = (wgpu::BufferUsages::MAP_WRITE, false);
        let descriptor = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation };
        let (buffer, refusal) = self.scoped(|| self.device.create_buffer(&descriptor))?;
        let (sender, receiver) = mpsc::channel();
        self.scoped(|| buffer.map_async(wgpu::MapMode::Write, .., move |mapped| drop(sender.send(mapped))))?;
        Ok(refusal.is_none() && matches!(receiver.try_recv(), Ok(Err(_))))
    }
}

/// A browser reports an error after the call has returned. Tensors may by then depend on what failed, so every
/// error is fatal, and the next read returns it.
#[cfg(target_family = "wasm")]
impl Faults {
    pub fn guarded<T>(&self, what: std::fmt::Arguments<'_>, calls: impl FnOnce() -> T) -> Result<T> {
        self.check()?;
        // wgpu panics on a browser's internal error. That leaves an invalid object, whose use fails validation.
        let [outer, inner] = [ErrorFilter::Validation, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        let (out_of_memory, invalid) = (inner.pop(), outer.pop());
        let (fatal, what) = (Arc::clone(&self.fatal), what.to_string());
        event_loop::enqueue(async move {
            if let Some(error) = out_of_memory.await.or(invalid.await) {
                fatal.get_or_init(|| failure(what, &error));
            }
        });
        Ok(value)
    }

    /// WebGPU does not order the promise of a mapping after those of earlier error scopes.
    pub fn after_errors(then: impl FnOnce() + 'static) {
        event_loop::enqueue(async { then() });
    }
}

fn failure(what: impl Display, error: &wgpu::Error) -> Error {
    let kind = match error {
        wgpu::Error::OutOfMemory { .. } => ErrorKind::OutOfMemory,
        _ => ErrorKind::Driver,
    };
    Error::new(kind, format_args!("cannot {what}: {}", error.to_string().trim_end()))
}

fn lost(reason: impl Display) -> Error {
    Error::new(ErrorKind::DeviceLost, format_args!("the device was lost ({reason})"))
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use super::*;
    use crate::gpu::device::adapter;

    #[test]
    fn calls_on_opengl_take_turns_and_may_nest() {
        let (device, _queue) =
            block_on(adapter::choose(None).unwrap().request_device(&Default::default())).unwrap();
        let [first, second] = [(); 2].map(|()| Faults { is_opengl: true, ..Faults::new(&device) });
        let allocate = |faults: &Faults| faults.create_buffer(4, wgpu::BufferUsages::STORAGE, false).unwrap();
        thread::scope(|scope| {
            let long_call = || {
                let other = scope.spawn(|| allocate(&second));
                allocate(&first);
                thread::sleep(Duration::from_millis(300));
                other.is_finished()
            };
            let overtaken = first.guarded(format_args!("submit work"), long_call).unwrap();
            assert!(!overtaken, "another thread entered wgpu during the call");
        });
    }
}
