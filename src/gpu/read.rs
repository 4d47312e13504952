//! Waits for the device, and brings its results to the host.

use std::{
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use super::{Buffer, Gpu, buffer::JUNK, lock};
use crate::error::{Result, bail, ensure};

/// Bytes on their way to the host.
pub(crate) struct Download {
    staging: wgpu::Buffer,
    /// What follows them in `staging` is the guard of a poisoned buffer.
    bytes: usize,
    submission: wgpu::SubmissionIndex,
    /// Whether they could be mapped, once that is known.
    pub(super) arrived: Arc<OnceLock<bool>>,
}

/// How long to sleep between polls: a small share of the time already waited.
pub(super) fn nap(waiting_since: Instant) {
    thread::sleep((waiting_since.elapsed() / 16).min(Duration::from_millis(1)));
}

impl Gpu {
    /// The first `count` values of a buffer, once all queued work is done.
    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer, count: usize) -> Result<Vec<T>> {
        self.collect(&self.start_read(buffer)?, count)
    }

    /// Submits all queued work and a copy of `buffer`, which is the pool's. Does not wait.
    pub fn start_read(&self, buffer: &Buffer) -> Result<Download> {
        ensure!(
            !(buffer.is_volatile() && self.is_recording()),
            "the values do not exist until the encoder that is being recorded is submitted; read them after that"
        );
        let raw = buffer.span()?.raw;
        let size = if self.pool.poison { raw.size() } else { buffer.bytes() };
        let copy = |encoder: &mut wgpu::CommandEncoder, staging: &wgpu::Buffer| {
            encoder.copy_buffer_to_buffer(&raw, 0, staging, 0, size);
        };
        Ok(Download { bytes: buffer.bytes() as usize, ..self.download(size, buffer.is_volatile(), copy)? })
    }

    /// Submits all queued work and waits for it.
    pub fn finish(&self) -> Result<()> {
        let done = Arc::new(OnceLock::new());
        let signal = Arc::clone(&done);
        let submission = self.submit(&mut lock(&self.batch), |encoder| {
            encoder.on_submitted_work_done(move || _ = signal.set(true))
        })?;
        self.wait_for(&submission, &done)
    }

    /// Has `fill` copy `size` bytes into a staging buffer after all queued work. If its source is `volatile`,
    /// the host application may have destroyed that.
    pub(super) fn download(
        &self,
        size: u64,
        volatile: bool,
        fill: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
    ) -> Result<Download> {
        let staging =
            self.create_buffer(size, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)?;
        let arrived = Arc::new(OnceLock::new());
        let signal = Arc::clone(&arrived);
        let after = |encoder: &mut wgpu::CommandEncoder| {
            fill(encoder, &staging);
            encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |mapped| {
                signal.get_or_init(|| mapped.is_ok());
            });
        };
        let batch = &mut lock(&self.batch);
        let submission =
            if volatile { self.submit_apart(batch, Vec::new(), after) } else { self.submit(batch, after) }?;
        Ok(Download { staging, bytes: size as usize, submission, arrived })
    }

    /// Whether [`collect`](Self::collect) would return at once, with the values or with an error.
    pub fn has_arrived(&self, download: &Download) -> bool {
        download.arrived.get().is_some() || self.poll().is_err() || download.arrived.get().is_some()
    }

    /// Waits for a download, and returns its first `count` values.
    pub fn collect<T: bytemuck::Pod>(&self, download: &Download, count: usize) -> Result<Vec<T>> {
        let Download { staging, bytes, submission, arrived } = download;
        self.wait_for(submission, arrived)?;

        let view = (arrived.get() == Some(&true)).then(|| staging.get_mapped_range(..).ok()).flatten();
        self.faults.check()?;
        let Some(view) = view else {
            return Err(self.faults.lose(format_args!("it did not return {bytes} bytes")));
        };
        if let Some(offset) = view[*bytes..].iter().position(|&byte| byte != JUNK) {
            bail!(Driver, "a kernel wrote {offset} bytes past the end of a buffer of {bytes}");
        }
        Ok(bytemuck::pod_collect_to_vec(&view[..count * size_of::<T>()]))
    }

    /// `signal` is set by a callback of the submission.
    fn wait_for(&self, submission: &wgpu::SubmissionIndex, signal: &OnceLock<bool>) -> Result<()> {
        let start = Instant::now();
        if self.may_block() && signal.get().is_none() {
            self.block_on(submission.clone())?;
        }
        // Even after that, another thread's poll may have taken the callback, and be about to run it.
        while signal.get().is_none() {
            self.poll()?;
            if signal.get().is_none() {
                nap(start);
            }
        }
        self.pipelines.start_background();
        Ok(())
    }

    /// Lets wgpu notice finished work, without waiting for any. Only for those who wait for some.
    pub(super) fn poll(&self) -> Result<()> {
        self.faults
            .guarded(format_args!("poll the device"), || drop(self.device.poll(wgpu::PollType::Poll)))?;
        self.check_progress()
    }

    fn check_progress(&self) -> Result<()> {
        if self.progress.has_stalled() {
            self.open.abandon();
            return Err(self
                .faults
                .lose(format_args!("it finished no work in {:?}", self.progress.patience)));
        }
        Ok(())
    }

    /// A thread that waits inside wgpu holds a lock that presenting a frame needs, and on OpenGL one that
    /// everything needs. There a wait is polls and naps.
    fn may_block(&self) -> bool {
        !self.shared && self.adapter.backend != wgpu::Backend::Gl
    }

    /// Returns once the submission is done, or the patience has run out. Polls take over from there: a wait that
    /// times out while another thread empties the queue trips an assertion in wgpu, so timeouts must be rare.
    fn block_on(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let wait = wgpu::PollType::Wait {
            submission_index: Some(submission),
            timeout: Some(self.progress.patience),
        };
        match self.faults.guarded(format_args!("wait for the device"), || self.device.poll(wait))? {
            Ok(_) | Err(wgpu::PollError::Timeout) => Ok(()),
            Err(error) => Err(self.faults.lose(error)),
        }
    }
}
