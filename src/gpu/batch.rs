//! Collects dispatches and uploads, and submits them together.

use std::sync::{Arc, atomic::Ordering};

use super::{
    Buffer, Gpu, buffer::Writer, lock, params::Params, pipeline::Pipeline, shader::Variant, timer::Stopwatch,
};
use crate::error::{Result, bail};

/// A batch is submitted, without waiting for it, once it holds this much.
const MAX_DISPATCHES: usize = 128;
const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// The room for one parameter block in the uniform buffer: the coarsest alignment that a device may ask for.
const PARAMS_SLOT_BYTES: usize = 256;

/// One run of a kernel.
pub(crate) struct Dispatch<'a, P> {
    pub variant: Variant,
    pub params: P,
    pub inputs: &'a [&'a Buffer],
    pub output: &'a Buffer,
    /// The grid may be rounded up, so a kernel must expect workgroups past this count.
    pub workgroups: usize,
}

struct Recorded {
    pipeline: Arc<Pipeline>,
    /// Not [`Buffer`]s: a dropped tensor's memory can serve a later dispatch of the same batch.
    buffers: Vec<(wgpu::Buffer, u64)>,
    params: Vec<u8>,
    grid: [u32; 2],
}

#[derive(Default)]
pub(super) struct Batch {
    dispatches: Vec<Recorded>,
    upload_bytes: usize,
    /// Holds the parameter blocks that are not pushed. Submissions are ordered, so one buffer serves all.
    uniforms: Option<wgpu::Buffer>,
    pub stopwatch: Option<Stopwatch>,
}

impl Gpu {
    /// Queues a dispatch, and returns the name of its pipeline.
    pub fn dispatch<P: Params>(&self, dispatch: Dispatch<'_, P>) -> Result<Arc<str>> {
        let Dispatch { variant, params, inputs, output, workgroups } = dispatch;
        self.faults.check()?;
        if workgroups == 0 {
            return Ok(variant.to_string().into());
        }
        let grid = self.fold(workgroups)?;
        let mut fixed = Vec::new();
        params.push_fixed(&mut fixed);
        let pipeline = self.pipeline(variant, fixed)?;
        let name = Arc::clone(&pipeline.name);
        let buffers =
            inputs.iter().chain([&output]).map(|buffer| (buffer.raw().clone(), buffer.offset())).collect();

        let mut batch = lock(&self.batch);
        batch.dispatches.push(Recorded { pipeline, buffers, params: params.bytes(), grid });
        if batch.dispatches.len() >= MAX_DISPATCHES {
            self.submit(&mut batch, |_| {})?;
        }
        Ok(name)
    }

    /// Spreads a count over two axes, since one may end at 65,535. `workgroup_index` in the shaders undoes it.
    fn fold(&self, workgroups: usize) -> Result<[u32; 2]> {
        let axis = self.caps.workgroups_per_axis as usize;
        let rows = workgroups.div_ceil(axis);
        if rows > axis || workgroups > i32::MAX as usize {
            bail!(Limit, "{workgroups} workgroups are more than one dispatch can hold");
        }
        Ok([workgroups.div_ceil(rows) as u32, rows as u32])
    }

    /// A new buffer with these contents.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.lease(bytes.len() as u64, Writer::Upload)?;
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);

        let mut batch = lock(&self.batch);
        self.guarded(format_args!("upload {} bytes", bytes.len()), || {
            self.queue.write_buffer(buffer.raw(), 0, words);
            if !rest.is_empty() {
                self.queue.write_buffer(buffer.raw(), words.len() as u64, &last);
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
            let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
            // A failure here leaves the batch whole, but full: it must not grow past the uniform buffer.
            let buffer = self.create_buffer((MAX_DISPATCHES * PARAMS_SLOT_BYTES) as u64, usage);
            batch.uniforms = Some(buffer.map_err(|error| self.faults.make_fatal(error))?);
        }
        let submitted = self.guarded(format_args!("submit work"), || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            if !batch.dispatches.is_empty() {
                self.encode(batch, &mut encoder);
            }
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
        let timestamp_writes = batch.stopwatch.as_mut().map(|stopwatch| stopwatch.lap(&self.device));
        let mut pass = encoder
            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("tensor8"), timestamp_writes });
        let mut blocks = Vec::new();
        for Recorded { pipeline, buffers, params, grid } in &batch.dispatches {
            let mut entries: Vec<_> = (0..)
                .zip(buffers)
                .map(|(binding, &(ref buffer, offset))| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                        buffer,
                        offset,
                        size: None,
                    }),
                })
                .collect();
            pass.set_pipeline(&pipeline.raw);
            if pipeline.pushed {
                pass.set_immediates(0, params);
            } else if let Some(buffer) = &batch.uniforms {
                let size = wgpu::BufferSize::new(PARAMS_SLOT_BYTES as u64);
                let slot = wgpu::BufferBinding { buffer, offset: blocks.len() as u64, size };
                entries.push(wgpu::BindGroupEntry {
                    binding: buffers.len() as u32,
                    resource: wgpu::BindingResource::Buffer(slot),
                });
                blocks.extend_from_slice(params);
                blocks.resize(blocks.len().next_multiple_of(PARAMS_SLOT_BYTES), 0);
            }
            let descriptor =
                wgpu::BindGroupDescriptor { label: None, layout: &pipeline.bindings, entries: &entries };
            pass.set_bind_group(0, &self.device.create_bind_group(&descriptor), &[]);
            pass.dispatch_workgroups(grid[0], grid[1], 1);
        }
        if let Some(buffer) = batch.uniforms.as_ref().filter(|_| !blocks.is_empty()) {
            self.queue.write_buffer(buffer, 0, &blocks);
        }
    }
}
