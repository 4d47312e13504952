//! The work that has been queued but not yet submitted: uploads first, and then dispatches in order.

use std::sync::Arc;

use super::{
    encode::{Bound, Encoded, encode_pass, total_work, within_budget},
    progress::{Progress, Submission},
    stopwatch::Stopwatch,
};
use crate::{
    error::{Error, Result},
    gpu::{device::Context, memory::Memory},
};

/// A batch is submitted, without waiting for it, once it holds this many dispatches.
pub(in crate::gpu) const MAX_DISPATCHES: usize = 128;
/// Or this many, where they were encoded ahead.
const MAX_ENCODED_DISPATCHES: usize = 512;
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
    /// Command buffers that are finished. They run ahead of `uploads` and `dispatches`.
    encoded: Vec<Encoded>,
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
            encoded: Vec::new(),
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

    /// The dispatches that the next submission must still encode.
    pub fn unencoded_count(&self) -> usize {
        self.dispatches.len()
    }

    fn dispatch_count(&self) -> usize {
        self.dispatches.len() + self.encoded.iter().map(|encoded| encoded.dispatches).sum::<usize>()
    }

    pub fn is_timed(&self) -> bool {
        self.stopwatch.is_some()
    }

    fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.dispatches.is_empty() && self.staging_bytes == 0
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
        self.submit_followed_by(None::<fn(&mut _)>)
    }

    /// Submits the batch, followed by the commands that `encode` writes. Those keep `held_bytes` alive.
    pub(super) fn submit_with(
        &mut self,
        held_bytes: u64,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        self.staging_bytes += held_bytes;
        self.submit_followed_by(Some(encode))
    }

    /// Adds dispatches that were encoded ahead.
    pub fn push_encoded(&mut self, encoded: Encoded) -> Result<()> {
        if self.encoded_work().saturating_add(total_work(&self.dispatches)).saturating_add(encoded.work)
            > self.context.caps.work_budget
            && self.dispatch_count() > 0
        {
            self.submit()?;
        }
        if !(self.uploads.is_empty() && self.dispatches.is_empty()) {
            let context = Arc::clone(&self.context);
            let earlier =
                context.faults.guarded(format_args!("encode work"), || self.encode(None::<fn(&mut _)>));
            self.uploads.clear();
            self.dispatches.clear();
            let earlier = earlier.map_err(|error| self.failed(error))?;
            self.encoded.extend(earlier);
        }
        self.encoded.push(encoded);
        if self.dispatch_count() >= MAX_ENCODED_DISPATCHES { self.submit().map(drop) } else { Ok(()) }
    }

    fn encoded_work(&self) -> u64 {
        self.encoded.iter().fold(0, |sum, encoded| sum.saturating_add(encoded.work))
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
        last: Option<impl FnOnce(&mut wgpu::CommandEncoder)>,
    ) -> Result<Submission> {
        let (context, dispatch_count) = (Arc::clone(&self.context), self.dispatch_count());
        let index = context.faults.guarded(format_args!("submit work"), || {
            let mut buffers = std::mem::take(&mut self.encoded);
            if !(self.uploads.is_empty() && self.dispatches.is_empty() && last.is_none()) {
                buffers.extend(self.encode(last));
            }
            let groups = within_budget(&buffers, context.caps.work_budget, |encoded| encoded.work);
            let (sizes, mut buffers) = (Vec::from_iter(groups.map(<[_]>::len)), buffers.into_iter());
            let mut submit =
                |count: usize| self.progress.submit(buffers.by_ref().take(count).map(|one| one.commands));
            sizes.into_iter().map(&mut submit).last().unwrap_or_else(|| submit(0))
        });
        self.uploads.clear();
        self.dispatches.clear();
        let held_bytes = std::mem::take(&mut self.staging_bytes) + self.memory.pool.start_next_batch();
        Ok(self.progress.track(index.map_err(|error| self.failed(error))?, dispatch_count, held_bytes))
    }

    /// Outside [`isolate`](Self::isolate) a failure is fatal: tensors depend on the dispatches that did not run, and
    /// nothing says which.
    fn failed(&self, error: Error) -> Error {
        if self.isolated { error } else { self.context.faults.make_fatal(error) }
    }

    /// Encodes the uploads, the dispatches and then `last`. Each command buffer keeps within the watchdog's budget.
    fn encode(&mut self, mut last: Option<impl FnOnce(&mut wgpu::CommandEncoder)>) -> Vec<Encoded> {
        let Context { device, caps, .. } = &*self.context;
        let mut parts = Vec::from_iter(within_budget(&self.dispatches, caps.work_budget, |one| one.work));
        parts.resize(parts.len().max(1), &[]);
        let per_pass = self.stopwatch.as_ref().map_or(usize::MAX, |stopwatch| stopwatch.dispatches_per_pass);
        let mut finished = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let mut encoder = device.create_command_encoder(&Default::default());
            for StagedUpload { staging, target, offset, bytes } in self.uploads.iter().filter(|_| index == 0)
            {
                encoder.copy_buffer_to_buffer(staging, 0, target, *offset, *bytes);
                let (pool, buffer) = (Arc::downgrade(&self.memory.staging), staging.clone());
                encoder.map_buffer_on_submit(staging, wgpu::MapMode::Write, .., move |mapped| {
                    pool.upgrade().filter(|_| mapped.is_ok()).inspect(|pool| pool.release(buffer));
                });
            }
            for pass in part.chunks(per_pass) {
                encode_pass(&mut encoder, pass, self.stopwatch.as_mut().map(|watch| watch.next_pass(device)));
            }
            last.take_if(|_| index + 1 == parts.len()).into_iter().for_each(|encode| encode(&mut encoder));
            finished.push(Encoded {
                commands: encoder.finish(),
                dispatches: part.len(),
                work: total_work(part),
            });
        }
        finished
    }
}
