//! Times work with the device's own clock.

use std::{ops::Range, time::Duration};

use super::{
    Gpu,
    batch::{Batch, Pending},
    lock,
};
use crate::error::{Result, bail, ensure};

/// A pair of timestamps around each compute pass, so that the gaps between submissions are not counted.
pub(super) struct Stopwatch {
    pub dispatches_per_lap: usize,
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
        let _running = {
            let batch = &mut lock(&self.batch);
            ensure!(batch.stopwatch.is_none(), "this device is already being timed");
            self.start(batch, usize::MAX)?;
            Running(self)
        };
        work();
        let laps = self.stop(&mut lock(&self.batch))?;
        Ok(self.read_laps(&laps)?.into_iter().map(|lap| lap.end.saturating_sub(lap.start)).sum())
    }

    /// Runs the dispatches in passes of `per_lap`, unseen by any other timing. Times count from the start of the first.
    pub(super) fn time_apart(
        &self,
        dispatches: Vec<Pending>,
        per_lap: usize,
    ) -> Result<Vec<Range<Duration>>> {
        let laps = {
            let batch = &mut lock(&self.batch);
            let interrupted = self.start(batch, per_lap)?;
            batch.dispatches.extend(dispatches);
            let laps = self.stop(batch);
            batch.stopwatch = interrupted;
            laps?
        };
        self.read_laps(&laps)
    }

    /// Returns the stopwatch that was running.
    fn start(&self, batch: &mut Batch, dispatches_per_lap: usize) -> Result<Option<Stopwatch>> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            bail!(Driver, "{} has no timestamp queries", self.adapter.name);
        }
        self.submit(batch, |_| {})?;
        Ok(batch.stopwatch.replace(Stopwatch { dispatches_per_lap, laps: Vec::new() }))
    }

    fn stop(&self, batch: &mut Batch) -> Result<Vec<wgpu::QuerySet>> {
        self.submit(batch, |_| {})?;
        Ok(batch.stopwatch.as_mut().map(|stopwatch| std::mem::take(&mut stopwatch.laps)).unwrap_or_default())
    }

    fn read_laps(&self, laps: &[wgpu::QuerySet]) -> Result<Vec<Range<Duration>>> {
        if laps.is_empty() {
            return Ok(Vec::new());
        }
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
        let slots: Vec<[u64; SLOT as usize / 8]> =
            self.collect(&self.download(size, false, fill)?, laps.len())?;
        let (first, period) = (slots[0][0], f64::from(self.queue.get_timestamp_period()) * 1e-9);
        let time = |ticks: u64| Duration::from_secs_f64(ticks.saturating_sub(first) as f64 * period);
        Ok(slots.iter().map(|slot| time(slot[0])..time(slot[1])).collect())
    }
}
