//! The time of each dispatch of a program, as a table and as a trace.

use std::{fmt, ops::Range, time::Duration};

use serde_json::json;

use super::lower::Work;
use crate::error::Result;

/// A profile makes this many runs, and reports the one with the median total time.
const RUNS: usize = 5;

/// One run of a [`Program`](crate::Program), timed by the GPU's clock. It prints as a table.
///
/// Each dispatch runs in a pass of its own between two timestamps, which adds a few microseconds to it.
/// [`Device::time`](crate::Device::time) measures a whole run without that.
#[derive(Clone, Debug)]
pub struct Profile {
    dispatches: Vec<DispatchProfile>,
}

/// One row of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DispatchProfile {
    /// The methods that the dispatch serves, after the [name](crate::Tensor::named) of their result if it has one.
    pub operation: String,
    /// The kernel and its variant. Like the other texts it is for people, and may change between releases.
    pub kernel: String,
    /// The types and shapes of the operation's operands and result.
    pub shapes: String,
    /// When it began, from the start of the run.
    pub start: Duration,
    /// How long it took.
    pub time: Duration,
    /// Multiplications and additions. They are counted for convolutions, matrix products, attention and pooling only.
    pub operations: u64,
    /// The size of the buffers that it reads and writes.
    pub bytes: u64,
}

impl DispatchProfile {
    /// The rate of arithmetic in TOP/s.
    pub fn teraops(&self) -> f64 {
        self.rate(self.operations) / 1e12
    }

    /// The rate of memory traffic in GB/s, if each buffer moves once.
    pub fn gigabytes_per_second(&self) -> f64 {
        self.rate(self.bytes) / 1e9
    }

    fn rate(&self, count: u64) -> f64 {
        if self.time.is_zero() { 0.0 } else { count as f64 / self.time.as_secs_f64() }
    }
}

impl Profile {
    pub(super) fn measure(
        work: &[Work],
        mut run: impl FnMut() -> Result<Vec<Range<Duration>>>,
    ) -> Result<Self> {
        let row = |(work, lap): (&Work, Range<Duration>)| {
            let Work { operation, kernel, shapes, operations, bytes } = work.clone();
            DispatchProfile {
                operation,
                kernel,
                shapes,
                start: lap.start,
                time: lap.end.saturating_sub(lap.start),
                operations,
                bytes,
            }
        };
        let profile = |_| Ok(Self { dispatches: work.iter().zip(run()?).map(row).collect() });
        let mut profiles = (0..RUNS).map(profile).collect::<Result<Vec<_>>>()?;
        profiles.sort_by_key(Self::time);
        Ok(profiles.swap_remove(RUNS / 2))
    }

    /// The dispatches, in order.
    pub fn dispatches(&self) -> &[DispatchProfile] {
        &self.dispatches
    }

    /// The sum of their times.
    pub fn time(&self) -> Duration {
        self.dispatches.iter().map(|dispatch| dispatch.time).sum()
    }

    /// JSON in the Trace Event format, which Perfetto and `chrome://tracing` open.
    pub fn to_chrome_trace(&self) -> String {
        let event = |row: &DispatchProfile| {
            let details = json!({ "kernel": row.kernel, "shapes": row.shapes, "TOP/s": row.teraops(), "GB/s": row.gigabytes_per_second() });
            json!({ "name": row.operation, "cat": "gpu", "ph": "X", "pid": 0, "tid": 0, "ts": microseconds(row.start), "dur": microseconds(row.time), "args": details })
        };
        json!({ "traceEvents": self.dispatches.iter().map(event).collect::<Vec<_>>(), "displayTimeUnit": "ns" }).to_string()
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A name may come from a file, so its control characters are escaped.
        let names: Vec<String> =
            self.dispatches.iter().map(|row| row.operation.escape_debug().to_string()).collect();
        let wide = names.iter().map(|name| name.chars().count()).fold(9, usize::max);
        let shapes = self.dispatches.iter().map(|row| row.shapes.len()).fold(6, usize::max);
        writeln!(
            f,
            "{:>10} {:>7} {:>7}  {:wide$}  {:shapes$}  kernel",
            "us", "TOP/s", "GB/s", "operation", "shapes"
        )?;
        for (row, name) in self.dispatches.iter().zip(names) {
            let teraops = if row.operations == 0 { "-".to_owned() } else { format!("{:.2}", row.teraops()) };
            let kernel = row.kernel.split(' ').take(4).collect::<Vec<_>>().join(" ");
            writeln!(
                f,
                "{:>10.1} {teraops:>7} {:>7.1}  {name:wide$}  {:shapes$}  {kernel}",
                microseconds(row.time),
                row.gigabytes_per_second(),
                row.shapes
            )?;
        }
        write!(f, "{:>10.1} in {} dispatches", microseconds(self.time()), self.dispatches.len())
    }
}
