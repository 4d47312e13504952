//! Times work with the device's own clock.

use std::{ops::Range, time::Duration};

use super::{Queue, batch::Batch, encode::Bound, stopwatch::Stopwatch};
use crate::{
    error::{Result, bail, ensure},
    lock::lock,
};

/// Stops the stopwatch however the timed work ends.
struct Running<'a>(&'a Queue);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        lock(&self.0.batch).stopwatch = None;
    }
}

impl Queue {
    /// How long the device spends on the dispatches that are queued while `work` runs.
    pub fn time(&self, work: impl FnOnce()) -> Result<Duration> {
        let _running = {
            let batch = &mut lock(&self.batch);
            ensure!(!batch.is_timed(), "this device is already being timed");
            self.start_stopwatch(batch, usize::MAX)?;
            Running(self)
        };
        work();
        let passes = timed_passes(&mut lock(&self.batch))?;
        Ok(self.read_timestamps(&passes)?.into_iter().map(|pass| pass.end.saturating_sub(pass.start)).sum())
    }

    /// Runs the dispatches in passes of `per_pass`, and returns when each pass began and ended, counted from the
    /// start of the first. A call of [`time`](Self::time) that is in progress does not count them.
    pub(in crate::gpu) fn time_passes(
        &self,
        dispatches: Vec<Bound>,
        per_pass: usize,
    ) -> Result<Vec<Range<Duration>>> {
        let passes = {
            let batch = &mut lock(&self.batch);
            let interrupted = self.start_stopwatch(batch, per_pass)?;
            let passes = batch.isolate(|batch| batch.push(dispatches).and_then(|()| timed_passes(batch)));
            batch.stopwatch = interrupted;
            passes?
        };
        self.read_timestamps(&passes)
    }

    /// Returns the stopwatch that was running.
    fn start_stopwatch(&self, batch: &mut Batch, dispatches_per_pass: usize) -> Result<Option<Stopwatch>> {
        if !self.context.has_timestamps() {
            bail!(Driver, "{} has no timestamp queries", self.context.adapter.name);
        }
        batch.submit()?;
        Ok(batch.stopwatch.replace(Stopwatch::new(dispatches_per_pass)))
    }

    fn read_timestamps(&self, passes: &[wgpu::QuerySet]) -> Result<Vec<Range<Duration>>> {
        if passes.is_empty() {
            return Ok(Vec::new());
        }
        const SLOT: u64 = wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT;
        let (size, usage) =
            (passes.len() as u64 * SLOT, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
        let resolved = self.with_memory_retry(|| self.context.faults.create_buffer(size, usage, false))?;
        let download = self.download_with(size, false, |encoder, staging| {
            for (index, pass) in (0..).zip(passes) {
                encoder.resolve_query_set(pass, 0..2, &resolved, index * SLOT);
            }
            encoder.copy_buffer_to_buffer(&resolved, 0, staging, 0, size);
        })?;
        let slots: Vec<[u64; SLOT as usize / 8]> = self.collect(&download, bytemuck::pod_collect_to_vec)?;
        let (first, period) = (slots[0][0], f64::from(self.context.queue.get_timestamp_period()) * 1e-9);
        let time = |ticks: u64| Duration::from_secs_f64(ticks.saturating_sub(first) as f64 * period);
        Ok(slots.iter().map(|slot| time(slot[0])..time(slot[1])).collect())
    }
}

/// Submits the batch, and takes the timestamps of the passes so far.
fn timed_passes(batch: &mut Batch) -> Result<Vec<wgpu::QuerySet>> {
    batch.submit()?;
    Ok(batch.stopwatch.as_mut().map(|stopwatch| std::mem::take(&mut stopwatch.passes)).unwrap_or_default())
}
