//! Brings the contents of buffers to the host.

use std::{
    sync::{Arc, OnceLock},
    task::Waker,
};

use wgpu::MapMode;

use super::{Queue, batch::Batch, progress::Submission};
use crate::{
    error::{Result, ensure},
    gpu::{
        device::{Context, fault::Faults},
        memory::{buffer::Buffer, staging::Staging},
    },
};

/// Bytes on their way to the host.
pub(crate) struct Download {
    staging: wgpu::Buffer,
    /// The mapped part of `staging`.
    mapped_bytes: u64,
    /// The part of that which the caller asked for. The rest is the guard behind a poisoned buffer.
    bytes: usize,
    submission: Submission,
    /// Whether the staging buffer could be mapped, once that is known.
    arrived: Arc<OnceLock<bool>>,
    pool: Arc<Staging>,
    context: Arc<Context>,
}

impl Drop for Download {
    fn drop(&mut self) {
        let unmap = || self.context.faults.guarded(format_args!("unmap a buffer"), || self.staging.unmap());
        if self.arrived.get() == Some(&true) && unmap().is_ok() {
            self.pool.release(self.staging.clone());
        }
    }
}

impl Queue {
    /// Submits all queued work and then a copy of `buffer`, which must be one of the pool's. Does not wait for them.
    pub fn download(&self, buffer: &Buffer) -> Result<Download> {
        ensure!(
            !(buffer.is_external() && self.is_recording()),
            "the values do not exist until the encoder that is being recorded is submitted; read them after that"
        );
        self.check_written([buffer])?;
        let (source, size) = (buffer.binding()?.buffer, buffer.bytes());
        #[cfg(feature = "__internals")]
        let size = if self.context.hooks.poison { source.size() } else { size };
        let mut download = self.download_with(size, buffer.is_external(), |encoder, staging| {
            encoder.copy_buffer_to_buffer(source, 0, staging, 0, size);
        })?;
        download.bytes = buffer.bytes() as usize;
        Ok(download)
    }

    /// Has `copy` write `size` bytes into a staging buffer, after all queued work. If the source is `external`,
    /// the host application may have destroyed it.
    pub(super) fn download_with(
        &self,
        size: u64,
        external: bool,
        copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
    ) -> Result<Download> {
        let staging = self.with_memory_retry(|| self.memory.staging.take(MapMode::Read, size))?;
        let arrived = Arc::new(OnceLock::new());
        let announce = self.wakers.announcer(&arrived);
        let submit = |batch: &mut Batch| {
            batch.submit_with(size, |encoder| {
                copy(encoder, &staging);
                encoder.map_buffer_on_submit(&staging, MapMode::Read, ..size, move |mapped| {
                    Faults::after_errors(move || announce(mapped.is_ok()));
                });
            })
        };
        let submission = if external { self.batch()?.isolate(submit) } else { submit(&mut *self.batch()?) }?;
        let (pool, context) = (Arc::clone(&self.memory.staging), Arc::clone(&self.context));
        Ok(Download { staging, mapped_bytes: size, bytes: size as usize, submission, arrived, pool, context })
    }

    /// Whether [`collect`](Self::collect) would return at once, with the values or with an error.
    pub fn has_arrived(&self, download: &Download) -> bool {
        download.arrived.get().is_some() || self.progress.poll().is_err() || download.arrived.get().is_some()
    }

    /// Wakes the task once [`has_arrived`](Self::has_arrived) holds. Call [`cancel_wake`](Self::cancel_wake)
    /// before dropping the device.
    pub fn wake_on_arrival(&self, download: &Download, waker: &Waker) {
        self.wakers.insert(&download.arrived, waker);
    }

    pub fn cancel_wake(&self, download: &Download) {
        self.wakers.remove(&download.arrived);
    }

    /// Waits for a download, and hands its bytes to `take`.
    pub(in crate::gpu) fn collect<T>(&self, download: &Download, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Download { staging, mapped_bytes, bytes, submission, arrived, .. } = download;
        self.progress.wait_until(*submission, || arrived.get().is_some())?;

        let view = (arrived.get() == Some(&true)).then(|| staging.get_mapped_range(..*mapped_bytes).ok());
        self.context.faults.check()?;
        let Some(view) = view.flatten() else {
            return Err(self.context.faults.lose(format_args!("it did not return {bytes} bytes")));
        };
        #[cfg(feature = "__internals")]
        if let Some(offset) =
            view[*bytes..].iter().position(|&byte| byte != crate::gpu::hooks::TestHooks::JUNK)
        {
            crate::error::bail!(Driver, "a kernel wrote {offset} bytes past the end of a buffer of {bytes}");
        }
        Ok(take(&view[..*bytes]))
    }
}
