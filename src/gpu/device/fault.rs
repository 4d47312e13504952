//! Turns wgpu's errors, and its panics on a lost device, into ours.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, mpsc},
};

use wgpu::ErrorFilter;

use crate::{
    error::{Error, ErrorKind, Result},
    platform::time::block_on,
};

pub(in crate::gpu) struct Faults {
    device: wgpu::Device,
    /// The first failure after which the contents of the device's buffers cannot be trusted.
    fatal: Arc<OnceLock<Error>>,
}

impl Faults {
    pub fn new(device: &wgpu::Device) -> Self {
        Self { device: device.clone(), fatal: Arc::default() }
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

    /// Runs wgpu calls, and reports their failure as a failure to do `what`. Error scopes belong to a thread, so
    /// a host application's error handler gets all of its own errors and none of ours.
    pub fn guarded<T>(&self, what: std::fmt::Arguments<'_>, calls: impl FnOnce() -> T) -> Result<T> {
        let (value, error) = self.scoped(calls)?;
        let kind = match &error {
            None => return self.check().map(|()| value),
            Some(wgpu::Error::OutOfMemory { .. }) => ErrorKind::OutOfMemory,
            Some(_) if self.is_lost()? => return Err(self.lose("it refuses all work")),
            Some(_) => ErrorKind::Driver,
        };
        let text = error.map(|error| error.to_string()).unwrap_or_default();
        Err(Error::new(kind, format_args!("cannot {what}: {}", text.trim_end())))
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

    fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<(T, Option<wgpu::Error>)> {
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

fn lost(reason: impl Display) -> Error {
    Error::new(ErrorKind::DeviceLost, format_args!("the device was lost ({reason})"))
}
