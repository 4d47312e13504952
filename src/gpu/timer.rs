//! Times work with the device's own clock.

use std::time::Duration;

use super::{Gpu, lock};
use crate::error::{Result, bail, ensure};

/// A pair of timestamps around each submission, so that the gaps between them are not counted.
#[derive(Default)]
pub(super) struct Stopwatch {
    laps: Vec<wgpu::QuerySet>,
}

impl Stopwatch {
    pub fn lap(&mut self, device: &wgpu::Device) -> wgpu::ComputePassTimestampWrites<'_> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        self.laps.push(device.create_query_set(&descriptor));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.laps[self.laps.len() - 1],
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        }
    }
}

/// Stops the stopwatch however the timed work ends.
struct Running<'a>(&'a Gpu);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        lock(&self.0.batch).stopwatch = None;
    }
}

impl Gpu {
    /// How long the device spends on the dispatches that are queued while `work` runs.
    pub fn time(&self, work: impl FnOnce()) -> Result<Duration> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            bail!(Driver, "{} has no timestamp queries", self.adapter.name);
        }
        let _running = {
            let mut batch = lock(&self.batch);
            ensure!(batch.stopwatch.is_none(), "this device is already being timed");
            self.submit(&mut batch, |_| {})?;
            batch.stopwatch = Some(Stopwatch::default());
            Running(self)
        };
        work();
        let laps = {
            let mut batch = lock(&self.batch);
            self.submit(&mut batch, |_| {})?;
            batch.stopwatch.replace(Stopwatch::default()).unwrap_or_default().laps
        };
        let ticks = if laps.is_empty() { 0 } else { self.ticks(&laps)? };
        Ok(Duration::from_secs_f64(ticks as f64 * f64::from(self.queue.get_timestamp_period()) * 1e-9))
    }

    fn ticks(&self, laps: &[wgpu::QuerySet]) -> Result<u64> {
        const SLOT: u64 = wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT;
        let size = laps.len() as u64 * SLOT;
        let resolved =
            self.create_buffer(size, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC)?;
        let fill = |encoder: &mut wgpu::CommandEncoder, staging: &wgpu::Buffer| {
            for (index, lap) in (0..).zip(laps) {
                encoder.resolve_query_set(lap, 0..2, &resolved, index * SLOT);
            }
            encoder.copy_buffer_to_buffer(&resolved, 0, staging, 0, size);
        };
        self.download(size, fill, |bytes| {
            let pairs =
                bytes.chunks(SLOT as usize).map(|slot| bytemuck::pod_read_unaligned::<[u64; 2]>(&slot[..16]));
            Ok(pairs.map(|[start, end]| end.saturating_sub(start)).sum())
        })
    }
}
