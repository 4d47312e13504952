//! Turns wgpu's errors, and its panics on a lost device, into ours.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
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
    pub fn watch(device: &wgpu::Device) -> Self {
        let fatal = Arc::new(OnceLock::new());
        let slot = Arc::clone(&fatal);
        device.set_device_lost_callback(move |reason, message| {
            slot.get_or_init(|| lost(format!("{reason:?} {message}").trim()));
        });
        Self { device: device.clone(), fatal }
    }

    pub fn check(&self) -> Result<()> {
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Makes every later use of the device fail, and returns the error that it will fail with.
    pub fn make_fatal(&self, error: Error) -> Error {
        self.fatal.get_or_init(|| error).clone()
    }

    /// Runs wgpu calls, and reports their failure as a failure to do `what`.
    pub fn guarded<T>(&self, what: std::fmt::Arguments<'_>, calls: impl FnOnce() -> T) -> Result<T> {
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
            self.make_fatal(lost(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("wgpu panicked")))
        })?;
        if invalid.is_some() {
            // A destroyed device refuses everything at once, but says why only when it is polled.
            let wait = wgpu::PollType::wait_indefinitely();
            drop(catch_unwind(AssertUnwindSafe(|| self.device.poll(wait))));
        }
        self.check()?;
        let kind = if out_of_memory.is_some() { ErrorKind::OutOfMemory } else { ErrorKind::Driver };
        match out_of_memory.or(internal).or(invalid) {
            Some(error) => Err(Error::new(kind, format_args!("cannot {what}: {error}"))),
            None => Ok(value),
        }
    }
}

fn lost(reason: &str) -> Error {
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
