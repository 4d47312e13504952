//! Turns wgpu's errors, and its panics on a lost device, into ours.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, mpsc},
};

use wgpu::ErrorFilter;

use crate::error::{Error, ErrorKind, Result};

/// The first failure after which the contents of the device's buffers cannot be trusted.
#[derive(Clone)]
pub(super) struct Faults {
    device: wgpu::Device,
    fatal: Arc<OnceLock<Error>>,
}

impl Faults {
    pub fn new(device: &wgpu::Device) -> Self {
        Self { device: device.clone(), fatal: Arc::default() }
    }

    /// Takes the device's one callback, for the reason of a loss. On a host's device that is not ours to take,
    /// and a loss shows in the first call that it makes fail.
    pub fn watch(&self) {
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
    /// a host's handlers hear nothing of our errors, and miss none of its own.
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

    pub fn create_buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: Some("tensor8"), size, usage, mapped_at_creation: false };
        self.guarded(format_args!("allocate {size} bytes"), || self.device.create_buffer(&descriptor))
    }

    fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<(T, Option<wgpu::Error>)> {
        self.check()?;
        let [outer, middle, inner] =
            [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                .map(|filter| self.device.push_error_scope(filter));
        // wgpu panics when a driver loses the device during a poll or a submission.
        let outcome = catch_unwind(AssertUnwindSafe(calls));
        let [out_of_memory, internal, invalid] =
            [inner, middle, outer].map(|scope| pollster::block_on(scope.pop()));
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

#[cfg(test)]
mod tests {
    use crate::{
        error::ErrorKind,
        gpu::{Gpu, Options},
    };

    #[test]
    fn a_panic_in_wgpu_loses_the_device() {
        let gpu = Gpu::open(&Options::default()).unwrap();
        let buffer = gpu.upload(&[1, 2, 3, 4]).unwrap();
        let error = gpu.faults.guarded(format_args!("poll"), || panic!("parent device is lost")).unwrap_err();
        assert!(error.to_string().contains("parent device is lost"), "{error}");
        assert_eq!(gpu.read::<u8>(&buffer, 4).unwrap_err().kind(), ErrorKind::DeviceLost);
    }
}
