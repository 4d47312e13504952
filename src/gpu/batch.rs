//! Collects dispatches and uploads, and submits them together.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    thread::ThreadId,
};

use super::{
    BINDING_ALIGNMENT, Buffer, Gpu, Step,
    buffer::{Span, Writer},
    compile::Pipeline,
    fault::Faults,
    lock,
    record::Command,
    timer::Stopwatch,
};
use crate::error::Result;

/// A batch is submitted, without waiting for it, once it holds this much.
pub(super) const MAX_DISPATCHES: usize = 128;
const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// The room for one parameter block in a uniform buffer.
pub(super) const PARAMS_SLOT_BYTES: usize = BINDING_ALIGNMENT;

pub(super) struct Pending {
    pub pipeline: Arc<Pipeline>,
    pub bindings: Bindings,
    pub params: Arc<[u8]>,
    pub grid: [u32; 2],
    work: u64,
}

impl Pending {
    pub fn new(step: &Step, pipeline: Arc<Pipeline>, bindings: Bindings) -> Self {
        Self { pipeline, bindings, params: Arc::clone(&step.params), grid: step.grid, work: step.work }
    }
}

/// Neither holds a [`Buffer`]: a dropped tensor's memory can serve a later dispatch of the same batch.
pub(super) enum Bindings {
    Loose(Option<wgpu::TextureView>, Vec<Span>),
    /// With its parameter block, if that is not pushed.
    Grouped(wgpu::BindGroup),
}

#[derive(Default)]
pub(super) struct Batch {
    pub dispatches: Vec<Pending>,
    upload_bytes: usize,
    pub stopwatch: Option<Stopwatch>,
    /// What each thread that is recording has for its host's encoder.
    pub recordings: HashMap<ThreadId, Vec<Command>>,
}

impl Gpu {
    /// Queues a dispatch on real buffers, and returns the name of its pipeline.
    pub fn enqueue(&self, step: &Step) -> Result<Arc<str>> {
        let bindings = Bindings::Loose(None, step.buffers().map(Buffer::span).collect::<Result<_>>()?);
        let pipeline = self.pipelines.tiers(&step.key)?.best();
        let name = Arc::clone(&pipeline.name);
        let pending = Pending::new(step, pipeline, bindings);
        if step.buffers().any(Buffer::is_volatile) {
            self.issue(Command::Dispatches(vec![pending]), step.buffers(), [&step.output])?;
        } else {
            self.append([pending])?;
        }
        Ok(name)
    }

    /// No other thread's dispatch comes between these. At most one may have loose bindings.
    pub(super) fn append(&self, dispatches: impl IntoIterator<Item = Pending>) -> Result<()> {
        let mut batch = lock(&self.batch);
        batch.dispatches.extend(dispatches);
        if batch.dispatches.len() >= MAX_DISPATCHES {
            self.submit(&mut batch, |_| {})?;
        }
        Ok(())
    }

    /// A new buffer with these contents.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.lease(bytes.len() as u64, Writer::Upload)?;
        let raw = buffer.span()?.raw;
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);

        let mut batch = lock(&self.batch);
        self.faults.guarded(format_args!("upload {} bytes", bytes.len()), || {
            self.queue.write_buffer(&raw, 0, words);
            if !rest.is_empty() {
                self.queue.write_buffer(&raw, words.len() as u64, &last);
            }
        })?;
        // Small uploads count for more than their size, or thousands could wait in staging buffers.
        batch.upload_bytes += bytes.len().max(MAX_UPLOAD_BYTES / 256);
        if batch.upload_bytes >= MAX_UPLOAD_BYTES {
            self.submit(&mut batch, |_| {})?;
        }
        Ok(buffer)
    }

    /// Submits all queued work, and does not wait for it.
    pub fn flush(&self) -> Result<()> {
        self.submit(&mut lock(&self.batch), |_| {}).map(drop)
    }

    /// Submits the batch, followed by whatever `after` encodes.
    pub(super) fn submit(
        &self,
        batch: &mut Batch,
        after: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        // Tensors wait on the dropped dispatches, and nothing says which.
        self.try_submit(batch, after).map_err(|error| self.faults.make_fatal(error))
    }

    /// Submits the batch, and then work that a host can make fail, as by destroying a buffer. Only the caller
    /// waits on that, so its failure is not the device's.
    pub(super) fn submit_apart(
        &self,
        batch: &mut Batch,
        dispatches: Vec<Pending>,
        after: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        if !batch.dispatches.is_empty() || batch.upload_bytes > 0 {
            self.submit(batch, |_| {})?;
        }
        batch.dispatches = dispatches;
        self.try_submit(batch, after)
    }

    fn try_submit(
        &self,
        batch: &mut Batch,
        after: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        let dispatches = std::mem::take(&mut batch.dispatches);
        let submitted = self.faults.guarded(format_args!("submit work"), || {
            let new_encoder = || self.device.create_command_encoder(&Default::default());
            let (mut encoder, mut earlier, mut blocks) = (new_encoder(), Vec::new(), Vec::new());
            let per_pass =
                batch.stopwatch.as_ref().map_or(usize::MAX, |stopwatch| stopwatch.dispatches_per_lap);
            for (index, share) in shares(&dispatches, self.caps.work_budget).enumerate() {
                if index > 0 {
                    earlier.push(std::mem::replace(&mut encoder, new_encoder()).finish());
                }
                for dispatches in share.chunks(per_pass) {
                    let lap = batch.stopwatch.as_mut().map(|stopwatch| stopwatch.lap(&self.device));
                    self.encode(&mut encoder, dispatches, lap, Some(&self.uniforms), &mut blocks);
                }
            }
            if !blocks.is_empty() {
                self.queue.write_buffer(&self.uniforms, 0, &blocks);
            }
            after(&mut encoder);
            earlier.into_iter().for_each(|commands| _ = self.progress.submit(&self.queue, commands));
            self.progress.submit(&self.queue, encoder.finish())
        });
        batch.upload_bytes = 0;
        self.pool.batch.fetch_add(1, Ordering::SeqCst);
        submitted
    }

    /// One compute pass. Parameters that are neither pushed nor grouped join `blocks`, for `uniforms`.
    pub(super) fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        dispatches: &[Pending],
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
        uniforms: Option<&wgpu::Buffer>,
        blocks: &mut Vec<u8>,
    ) {
        let mut pass = encoder
            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("tensor8"), timestamp_writes });
        for Pending { pipeline, bindings, params, grid, .. } in dispatches {
            let group = match bindings {
                Bindings::Grouped(group) => group,
                Bindings::Loose(texture, spans) => {
                    let uniforms = uniforms.filter(|_| !pipeline.pushed);
                    let slot = uniforms.map(|uniforms| place_params(uniforms, blocks, params));
                    &self.bind(pipeline, texture.as_ref(), spans.iter().chain(&slot))
                }
            };
            pass.set_pipeline(&pipeline.raw);
            if pipeline.pushed {
                pass.set_immediates(0, params);
            }
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(grid[0], grid[1], 1);
        }
    }

    pub(super) fn bind<'a>(
        &self,
        pipeline: &Pipeline,
        texture: Option<&'a wgpu::TextureView>,
        spans: impl Iterator<Item = &'a Span>,
    ) -> wgpu::BindGroup {
        let buffer = |Span { raw, offset, size }: &'a Span| {
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: raw, offset: *offset, size: *size })
        };
        let resources = texture.map(wgpu::BindingResource::TextureView).into_iter().chain(spans.map(buffer));
        let entries: Vec<_> = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.bindings,
            entries: &entries,
        })
    }
}

/// Runs of dispatches that each stay within the budget, or are a single one. A driver's watchdog times each
/// submission by itself.
fn shares(mut rest: &[Pending], budget: u64) -> impl Iterator<Item = &[Pending]> {
    std::iter::from_fn(move || {
        let mut work = 0u64;
        let fitting = rest.iter().take_while(|dispatch| {
            work = work.saturating_add(dispatch.work);
            work <= budget
        });
        let count = fitting.count().max(1);
        rest.split_off(..count)
    })
}

pub(super) fn create_uniforms(faults: &Faults, slots: usize) -> Result<wgpu::Buffer> {
    // `STORAGE` is for `Place::Storage`.
    let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST;
    faults.create_buffer((slots * PARAMS_SLOT_BYTES) as u64, usage)
}

/// Adds a parameter block to `blocks`, the future contents of `uniforms`, and returns where it will lie.
pub(super) fn place_params(uniforms: &wgpu::Buffer, blocks: &mut Vec<u8>, params: &[u8]) -> Span {
    let offset = blocks.len() as u64;
    blocks.extend_from_slice(params);
    blocks.resize(blocks.len().next_multiple_of(PARAMS_SLOT_BYTES), 0);
    Span { raw: uniforms.clone(), offset, size: wgpu::BufferSize::new(PARAMS_SLOT_BYTES as u64) }
}
