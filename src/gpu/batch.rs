//! Collects dispatches and uploads, and submits them together.

use std::sync::{Arc, atomic::Ordering};

use super::{
    BINDING_ALIGNMENT, Buffer, Gpu, Step,
    buffer::{Span, Writer},
    compile::Pipeline,
    lock,
    timer::Stopwatch,
};
use crate::error::Result;

/// A batch is submitted, without waiting for it, once it holds this much.
const MAX_DISPATCHES: usize = 128;
const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// The room for one parameter block in a uniform buffer.
pub(super) const PARAMS_SLOT_BYTES: usize = BINDING_ALIGNMENT;

pub(super) struct Pending {
    pub pipeline: Arc<Pipeline>,
    pub bindings: Bindings,
    pub params: Arc<[u8]>,
    pub grid: [u32; 2],
}

/// Neither holds a [`Buffer`]: a dropped tensor's memory can serve a later dispatch of the same batch.
pub(super) enum Bindings {
    Loose(Vec<Span>),
    /// With its parameter block, if that is not pushed.
    Grouped(wgpu::BindGroup),
}

#[derive(Default)]
pub(super) struct Batch {
    pub dispatches: Vec<Pending>,
    upload_bytes: usize,
    /// Holds the parameter blocks that are not pushed. Submissions are ordered, so one buffer serves all.
    uniforms: Option<wgpu::Buffer>,
    pub stopwatch: Option<Stopwatch>,
}

impl Gpu {
    /// Queues a dispatch on real buffers, and returns the name of its pipeline.
    pub fn enqueue(&self, step: &Step) -> Result<Arc<str>> {
        let bindings = Bindings::Loose(step.buffers().map(Buffer::span).collect::<Result<_>>()?);
        let pipeline = self.pipelines.tiers(&step.key)?.best();
        let name = Arc::clone(&pipeline.name);
        self.append([Pending { pipeline, bindings, params: Arc::clone(&step.params), grid: step.grid }])?;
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

    /// Submits the batch, followed by whatever `after` encodes.
    pub(super) fn submit(
        &self,
        batch: &mut Batch,
        after: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        if batch.uniforms.is_none() && batch.dispatches.iter().any(|dispatch| !dispatch.pipeline.pushed) {
            // A failure here leaves the batch whole, but full: it must not grow past the uniform buffer.
            batch.uniforms =
                Some(self.create_uniforms(MAX_DISPATCHES).map_err(|error| self.faults.make_fatal(error))?);
        }
        let submitted = self.faults.guarded(format_args!("submit work"), || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            self.encode(batch, &mut encoder);
            after(&mut encoder);
            self.queue.submit([encoder.finish()])
        });
        batch.dispatches.clear();
        batch.upload_bytes = 0;
        self.pool.batch.fetch_add(1, Ordering::SeqCst);
        // Tensors wait on the dropped dispatches, and nothing says which.
        submitted.map_err(|error| self.faults.make_fatal(error))
    }

    fn encode(&self, batch: &mut Batch, encoder: &mut wgpu::CommandEncoder) {
        let mut blocks = Vec::new();
        let per_pass = batch.stopwatch.as_ref().map_or(usize::MAX, |stopwatch| stopwatch.dispatches_per_lap);
        for dispatches in batch.dispatches.chunks(per_pass) {
            let timestamp_writes = batch.stopwatch.as_mut().map(|stopwatch| stopwatch.lap(&self.device));
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                label: Some("tensor8"),
                timestamp_writes,
            });
            for Pending { pipeline, bindings, params, grid } in dispatches {
                let group = match bindings {
                    Bindings::Grouped(group) => group,
                    Bindings::Loose(spans) => {
                        let slot = batch
                            .uniforms
                            .as_ref()
                            .filter(|_| !pipeline.pushed)
                            .map(|uniforms| place_params(uniforms, &mut blocks, params));
                        &self.bind(pipeline, spans.iter().chain(&slot))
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
        if let Some(buffer) = batch.uniforms.as_ref().filter(|_| !blocks.is_empty()) {
            self.queue.write_buffer(buffer, 0, &blocks);
        }
    }

    pub(super) fn bind<'a>(
        &self,
        pipeline: &Pipeline,
        spans: impl Iterator<Item = &'a Span>,
    ) -> wgpu::BindGroup {
        let entry = |(binding, span): (u32, &'a Span)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: &span.raw,
                offset: span.offset,
                size: span.size,
            }),
        };
        let entries: Vec<_> = (0..).zip(spans).map(entry).collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.bindings,
            entries: &entries,
        })
    }

    pub(super) fn create_uniforms(&self, slots: usize) -> Result<wgpu::Buffer> {
        self.create_buffer(
            (slots * PARAMS_SLOT_BYTES) as u64,
            wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
        )
    }
}

/// Adds a parameter block to `blocks`, the future contents of `uniforms`, and returns where it will lie.
pub(super) fn place_params(uniforms: &wgpu::Buffer, blocks: &mut Vec<u8>, params: &[u8]) -> Span {
    let offset = blocks.len() as u64;
    blocks.extend_from_slice(params);
    blocks.resize(blocks.len().next_multiple_of(PARAMS_SLOT_BYTES), 0);
    Span { raw: uniforms.clone(), offset, size: wgpu::BufferSize::new(PARAMS_SLOT_BYTES as u64) }
}
