//! Copies the host's bytes into new buffers.

use wgpu::{BufferSize, MapMode, WriteOnly};

use super::{
    Queue,
    batch::{MAX_HELD_BYTES, StagedUpload},
};
use crate::{
    error::Result,
    gpu::{
        device::Context,
        memory::{Reuse, buffer::Buffer},
    },
    platform::{IS_BROWSER, thread},
};

/// Under this size, wgpu's own staging buffers are as fast as ones that are kept.
const LEAST_KEPT_STAGING_BYTES: usize = 64 << 10;

impl Queue {
    /// A new buffer that holds `bytes`, each XORed with `mask`.
    pub fn upload(&self, bytes: &[u8], mask: u8) -> Result<Buffer> {
        let allocate = || self.memory.allocate(bytes.len() as u64, Reuse::Submitted);
        let (buffer, recycled) = self.with_memory_retry(allocate)?;
        let target = buffer.binding()?.buffer;
        // A recycled buffer is the sign of a loop, where a kept staging buffer pays off. Weights are uploaded once.
        // In a browser, wgpu copies a mapped range both ways.
        let keeps_staging = !IS_BROWSER && recycled && bytes.len() >= LEAST_KEPT_STAGING_BYTES;
        for (offset, part) in
            (0..).step_by(MAX_HELD_BYTES as usize).zip(bytes.chunks(MAX_HELD_BYTES as usize))
        {
            let staged = if keeps_staging {
                Some(self.stage(target, offset, part, mask)?)
            } else {
                write_through_wgpu(&self.context, target, offset, part, mask)?;
                None
            };
            self.batch()?.push_upload(staged, part.len() as u64)?;
        }
        Ok(buffer)
    }

    fn stage(&self, target: &wgpu::Buffer, offset: u64, bytes: &[u8], mask: u8) -> Result<StagedUpload> {
        let size = in_whole_words(bytes);
        let staging = self.with_memory_retry(|| self.memory.staging.take(MapMode::Write, size))?;
        let filled = self.context.faults.guarded(format_args!("upload {} bytes", bytes.len()), || {
            let view = |start: u64, size: u64| staging.get_mapped_range_mut(start..start + size).ok();
            let views = fill_views(bytes, mask, view, |view| view.slice(..));
            views.map(drop).inspect(|()| staging.unmap())
        })?;
        filled.ok_or_else(|| self.context.faults.lose("it cannot map a staging buffer"))?;
        Ok(StagedUpload { staging, target: target.clone(), offset, bytes: size })
    }
}

/// wgpu makes a staging buffer for the one upload, and copies from it ahead of the next submission.
fn write_through_wgpu(
    context: &Context,
    target: &wgpu::Buffer,
    offset: u64,
    bytes: &[u8],
    mask: u8,
) -> Result<()> {
    let written = context.faults.guarded(format_args!("upload {} bytes", bytes.len()), || {
        let view = |start: u64, size: u64| {
            context.queue.write_buffer_with(target, offset + start, BufferSize::new(size)?)
        };
        fill_views(bytes, mask, view, |view| view.slice(..)).map(drop)
    })?;
    written.ok_or_else(|| context.faults.lose("it cannot make a staging buffer"))
}

/// Copies are made in units of four bytes.
fn in_whole_words(bytes: &[u8]) -> u64 {
    bytes.len().next_multiple_of(4) as u64
}

/// Gives each thread's share of `bytes` a view of staging memory, and fills the views. They are opened and
/// returned on this thread, whose error scopes hear of a failure.
fn fill_views<V: Send>(
    bytes: &[u8],
    mask: u8,
    open: impl Fn(u64, u64) -> Option<V>,
    contents: fn(&mut V) -> WriteOnly<'_, [u8]>,
) -> Option<Vec<V>> {
    let share = thread::copy_share(bytes.len());
    let parts = (0..).step_by(share).zip(bytes.chunks(share));
    let mut views =
        parts.map(|(start, part)| open(start, in_whole_words(part))).collect::<Option<Vec<V>>>()?;
    let parts = views.iter_mut().zip(bytes.chunks(share));
    thread::for_each("copy", parts, |(view, part)| fill(contents(view), part, mask));
    Some(views)
}

fn fill(target: WriteOnly<'_, [u8]>, bytes: &[u8], mask: u8) {
    let (mut target, mut padding) = target.split_at(bytes.len());
    padding.fill(0);
    if mask == 0 {
        return target.copy_from_slice(bytes);
    }
    // Staging memory is often write-combined, and is slow to write a byte at a time.
    let mut block = [0; 4096];
    for (start, part) in (0..).step_by(block.len()).zip(bytes.chunks(block.len())) {
        block.iter_mut().zip(part).for_each(|(masked, byte)| *masked = byte ^ mask);
        target.slice(start..start + part.len()).copy_from_slice(&block[..part.len()]);
    }
}
