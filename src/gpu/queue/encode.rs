//! Writes dispatches into command buffers.

use std::sync::Arc;

use crate::{
    error::Result,
    gpu::{device::Context, memory::buffer::Buffer, pipeline::compile::Pipeline},
};

/// A dispatch with its pipeline and its bind group, ready to encode.
///
/// It holds no handle to its tensors' buffers, so the memory of a tensor that is dropped can serve a later
/// dispatch of the same batch.
#[derive(Clone)]
pub(in crate::gpu) struct Bound {
    pub pipeline: Arc<Pipeline>,
    pub group: Arc<wgpu::BindGroup>,
    pub params: Arc<[u8]>,
    /// Holds `params`, unless they are pushed.
    pub params_buffer: Option<Buffer>,
    pub grid: [u32; 3],
    pub work: u64,
}

/// Dispatches in a command buffer, which can be submitted once.
pub(in crate::gpu) struct Encoded {
    pub(super) commands: wgpu::CommandBuffer,
    pub(super) dispatches: usize,
    pub(super) work: u64,
}

impl Encoded {
    /// May run on any thread. The dispatches fit the budget of one submission.
    pub fn new(context: &Context, dispatches: &[Bound]) -> Result<Self> {
        let commands = context.faults.guarded(format_args!("encode work"), || {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            encode_pass(&mut encoder, dispatches, None);
            encoder.finish()
        })?;
        Ok(Self { commands, dispatches: dispatches.len(), work: total_work(dispatches) })
    }
}

pub(super) fn total_work(dispatches: &[Bound]) -> u64 {
    dispatches.iter().fold(0, |sum, dispatch| sum.saturating_add(dispatch.work))
}

/// Cuts `items` into runs whose work stays within `budget`, or that are a single item. A driver's watchdog times
/// each submission by itself.
pub(in crate::gpu) fn within_budget<T>(
    mut items: &[T],
    budget: u64,
    work: impl Fn(&T) -> u64,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut sum = 0u64;
        let fitting = items.iter().take_while(|item| {
            sum = sum.saturating_add(work(item));
            sum <= budget
        });
        let count = fitting.count().max(1);
        items.split_off(..count)
    })
}

pub(super) fn encode_pass(
    encoder: &mut wgpu::CommandEncoder,
    dispatches: &[Bound],
    timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
) {
    let mut pass =
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("tensor8"), timestamp_writes });
    for Bound { pipeline, group, params, grid, .. } in dispatches {
        pass.set_pipeline(&pipeline.raw);
        if pipeline.pushed && !params.is_empty() {
            pass.set_immediates(0, params);
        }
        pass.set_bind_group(0, &**group, &[]);
        pass.dispatch_workgroups(grid[0], grid[1], grid[2]);
    }
}

pub(super) fn create_bind_group<'a>(
    context: &Context,
    pipeline: &Pipeline,
    texture: Option<&'a wgpu::TextureView>,
    buffers: impl Iterator<Item = &'a Buffer>,
) -> Result<wgpu::BindGroup> {
    let resources = (texture.map(|view| Ok(wgpu::BindingResource::TextureView(view))).into_iter())
        .chain(buffers.map(|buffer| buffer.binding().map(wgpu::BindingResource::Buffer)));
    let entries = (0..)
        .zip(resources)
        .map(|(binding, resource)| Ok(wgpu::BindGroupEntry { binding, resource: resource? }))
        .collect::<Result<Vec<_>>>()?;
    let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
    context
        .faults
        .guarded(format_args!("bind {}", pipeline.name), || context.device.create_bind_group(&descriptor))
}
