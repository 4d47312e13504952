//! Waits for the device, and brings its results to the host.

use std::sync::mpsc;

use super::{Buffer, Gpu, buffer::JUNK, lock};
use crate::error::{Result, bail};

impl Gpu {
    /// The first `count` values of a buffer, once all queued work is done.
    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer, count: usize) -> Result<Vec<T>> {
        let raw = buffer.span()?.raw;
        let size = if self.pool.poison { raw.size() } else { buffer.bytes() };
        let copy = |encoder: &mut wgpu::CommandEncoder, staging: &wgpu::Buffer| {
            encoder.copy_buffer_to_buffer(&raw, 0, staging, 0, size);
        };
        self.download(size, copy, |bytes| {
            if let Some(offset) = bytes[buffer.bytes() as usize..].iter().position(|&byte| byte != JUNK) {
                bail!(Driver, "a kernel wrote {offset} bytes past the end of a buffer of {}", buffer.bytes());
            }
            Ok(bytemuck::pod_collect_to_vec(&bytes[..count * size_of::<T>()]))
        })
    }

    /// Submits all queued work and waits for it.
    pub fn finish(&self) -> Result<()> {
        let submission = self.submit(&mut lock(&self.batch), |_| {})?;
        self.wait(submission)
    }

    /// Has `fill` copy `size` bytes into a staging buffer after all queued work, and hands them to `take`.
    pub(super) fn download<T>(
        &self,
        size: u64,
        fill: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
        take: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let staging =
            self.create_buffer(size, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)?;
        let (sender, receiver) = mpsc::channel();
        let submission = self.submit(&mut lock(&self.batch), |encoder| {
            fill(encoder, &staging);
            encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |mapped| {
                drop(sender.send(mapped))
            });
        })?;
        self.wait(submission)?;
        // Another thread's poll may have taken the callback, and be about to run it.
        let view = receiver.recv().ok().and_then(Result::ok).and_then(|()| staging.get_mapped_range(..).ok());
        self.faults.check()?;
        let Some(view) = view else { bail!(DeviceLost, "the device did not return {size} bytes") };
        take(&view)
    }

    fn wait(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let wait = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        match self.faults.guarded(format_args!("wait for the device"), || self.device.poll(wait))? {
            Ok(_) => self.pipelines.start_background(),
            Err(error) => bail!(DeviceLost, "the device did not finish its work: {error}"),
        }
        Ok(())
    }
}
