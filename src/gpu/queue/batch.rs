//! The work that has been queued but not yet submitted: uploads first, and then dispatches in order.

use std::sync::Arc;

use super::{
    encode::{Bound, Encoded, encode_pass, total_work, within_budget},
    progress::{Progress, Submission},
    stopwatch::Stopwatch,
};
use crate::{
    error::Result,
    gpu::{device::Context, memory::Memory},
};

/// A batch is submitted, without waiting for it, once it holds this many dispatches.
pub(in crate::gpu) const MAX_DISPATCHES: usize = 128;
/// Or once it keeps this many bytes alive, in staging buffers or in buffers that have been freed.
pub(super) const MAX_HELD_BYTES: u64 = 64 << 20;

/// A copy from a staging buffer that the host has filled and unmapped.
pub(super) struct StagedUpload {
    pub staging: wgpu::Buffer,
    pub target: wgpu::Buffer,
    pub offset: u64,
    pub bytes: u64,
}

pub(in crate::gpu) struct Batch {
    uploads: Vec<StagedUpload>,
    /// The staging memory of those uploads, and of the ones that wait inside wgpu.
    staging_bytes: u64,
    dispatches: Vec<Bound>,
    pub(super) stopwatch: Option<Stopwatch>,
    /// Set within [`isolate`](Self::isolate).
    isolated: bool,
    progress: Arc<Progress>,
    memory: Arc<Memory>,
    context: Arc<Context>,
}

impl Batch {
    pub(super) fn new(context: &Arc<Context>, memory: &Arc<Memory>, progress: &Arc<Progress>) -> Self {
        Self {
            uploads: Vec::new(),
            staging_bytes: 0,
            dispatches: Vec::new(),
            stopwatch: None,
            isolated: false,
            progress: Arc::clone(progress),
            memory: Arc::clone(memory),
            context: Arc::clone(context),
        }
    }

    pub fn dispatch_count(&self) -> usize {
        self.dispatches.len()
    }

    pub fn is_timed(&self) -> bool {
        self.stopwatch.is_some()
    }

    fn is_empty(&self) -> bool {
        self.dispatches.is_empty() && self.staging_bytes == 0
    }

    /// Adds dispatches, and submits the batch if it is then full.
    pub fn push(&mut self, dispatches: impl IntoIterator<Item = Bound>) -> Result<()> {
        self.dispatches.extend(dispatches);
        self.submit_if_full()
    }

    /// Accounts for an upload of `bytes`. `staged` is its copy, unless wgpu makes that.
    pub(super) fn push_upload(&mut self, staged: Option<StagedUpload>, bytes: u64) -> Result<()> {
        self.uploads.extend(staged);
        // Small uploads count for more than their size, or thousands could wait in staging buffers.
        self.staging_bytes += bytes.max(MAX_HELD_BYTES / 256);
        self.submit_if_full()
    }

    fn submit_if_full(&mut self) -> Result<()> {
        let held_bytes = self.staging_bytes + self.memory.pool.freed_bytes();
        if self.dispatches.len() >= MAX_DISPATCHES || held_bytes >= MAX_HELD_BYTES {
            self.submit()?;
        }
        Ok(())
    }

    pub fn submit(&mut self) -> Result<Submission> {
        self.submit_followed_by(None::<fn(&mut _)>, None)
    }

    /// Submits the batch, followed by the commands that `encode` writes. Those keep `held_bytes` alive.
    pub(super) fn submit_with(
        &mut self,
        held_bytes: u64,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        self.staging_bytes += held_bytes;
        self.submit_followed_by(Some(encode), None)
    }

    /// Submits the batch, followed by dispatches that were encoded ahead.
    pub fn submit_encoded(&mut self, encoded: Encoded) -> Result<()> {
        let work = total_work(&self.dispatches).saturating_add(encoded.work);
        if work > self.context.caps.work_budget && !self.dispatches.is_empty() {
            self.submit()?;
        }
        self.submit_followed_by(None::<fn(&mut _)>, Some(encoded)).map(drop)
    }

    /// Submits what `work` queues apart from all other work. A host application can make work on its buffers
    /// fail, as by destroying one. Here such a failure reaches only the caller, and the device stays usable.
    pub fn isolate<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if !self.is_empty() {
            self.submit()?;
        }
        self.isolated = true;
        let outcome = work(self);
        let rest = if self.is_empty() { Ok(()) } else { self.submit().map(drop) };
        self.isolated = false;
        outcome.and_then(|value| rest.map(|()| value))
    }

    fn submit_followed_by(
        &mut self,
        encode: Option<impl FnOnce(&mut wgpu::CommandEncoder)>,
        encoded: Option<Encoded>,
    ) -> Result<Submission> {
        let context = Arc::clone(&self.context);
        let dispatch_count = self.dispatches.len() + encoded.as_ref().map_or(0, |encoded| encoded.dispatches);
        let index = context.faults.guarded(format_args!("submit work"), || {
            let has_commands = !(self.uploads.is_empty() && self.dispatches.is_empty() && encode.is_none());
            let mut buffers = if has_commands { self.encode(encode) } else { Vec::new() };
            let last = buffers.pop();
            buffers.into_iter().for_each(|commands| _ = self.progress.submit([commands]));
            self.progress.submit(last.into_iter().chain(encoded.map(|encoded| encoded.commands)))
        });
        self.uploads.clear();
        self.dispatches.clear();
        let held_bytes = std::mem::take(&mut self.staging_bytes) + self.memory.pool.start_next_batch();
        match index {
            Ok(index) => Ok(self.progress.track(index, dispatch_count, held_bytes)),
            Err(error) if self.isolated => Err(error),
            // Tensors depend on the dispatches that did not run, and nothing says which.
            Err(error) => Err(context.faults.make_fatal(error)),
        }
    }

    /// One command buffer for each submission that the watchdog's budget calls for.
    fn encode(&mut self, last: Option<impl FnOnce(&mut wgpu::CommandEncoder)>) -> Vec<wgpu::CommandBuffer> {
        let Context { device, caps, .. } = &*self.context;
        let (mut encoder, mut finished) = (device.create_command_encoder(&Default::default()), Vec::new());
        for StagedUpload { staging, target, offset, bytes } in &self.uploads {
            encoder.copy_buffer_to_buffer(staging, 0, target, *offset, *bytes);
            let (pool, buffer) = (Arc::downgrade(&self.memory.staging), staging.clone());
            encoder.map_buffer_on_submit(staging, wgpu::MapMode::Write, .., move |mapped| {
                pool.upgrade().filter(|_| mapped.is_ok()).inspect(|pool| pool.release(buffer));
            });
        }
        let per_pass = self.stopwatch.as_ref().map_or(usize::MAX, |stopwatch| stopwatch.dispatches_per_pass);
        for (index, part) in within_budget(&self.dispatches, caps.work_budget, |one| one.work).enumerate() {
            if index > 0 {
                let next = device.create_command_encoder(&Default::default());
                finished.push(std::mem::replace(&mut encoder, next).finish());
            }
            for pass in part.chunks(per_pass) {
                encode_pass(&mut encoder, pass, self.stopwatch.as_mut().map(|watch| watch.next_pass(device)));
            }
        }
        last.into_iter().for_each(|encode| encode(&mut encoder));
        finished.push(encoder.finish());
        finished
    }
}
