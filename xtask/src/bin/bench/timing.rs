//! The method of measurement, and the rows that it prints.

use std::{
    io::Stdout,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tensor8::{Conv2d, Device, ShaderPath, Tensor};

/// Runs in one sample. Each writes the buffer that the run before it gave back, so it waits for that run.
const RUNS: u32 = 40;
/// A sample is shortened to about this where runs are slow, as on a CPU.
const LONGEST_SAMPLE: Duration = Duration::from_millis(100);
const FEWEST_SAMPLES: usize = 5;
/// A GPU lowers its clock under light load, which many of these operations are. So a large convolution keeps
/// it busy for this long first, unless it has only just done so.
const WARM_UP: Duration = Duration::from_millis(250);
const STAYS_WARM: Duration = Duration::from_millis(200);

/// What a row measures, and the work that one run does.
pub struct Row<'a> {
    /// A forced kernel, which is added to the peer's name.
    pub kernel: Option<String>,
    pub case: &'a str,
    pub batch: usize,
    pub dtype: &'a str,
    pub operations: usize,
    /// One read of the input and one write of the output.
    pub bytes: usize,
}

pub struct Report {
    output: csv::Writer<Stdout>,
    /// The start of each peer's name.
    prefix: &'static str,
    duration: Duration,
    warmed: Option<Instant>,
    timed: usize,
    failed: usize,
}

impl Report {
    pub fn new(milliseconds: u64, tuned: bool) -> Result<Self> {
        let mut output = csv::Writer::from_writer(std::io::stdout());
        output.write_record(["peer", "case", "batch", "dtype", "median_us"])?;
        let prefix = if tuned { "tuned-tensor8" } else { "tensor8" };
        Ok(Self {
            output,
            prefix,
            duration: Duration::from_millis(milliseconds),
            warmed: None,
            timed: 0,
            failed: 0,
        })
    }

    /// Times `run` and prints its row.
    pub fn time(
        &mut self,
        device: &Device,
        row: &Row<'_>,
        run: impl Fn() -> tensor8::Result<Tensor>,
    ) -> Result<()> {
        // The first run compiles, packs the weights and puts the input in the kernel's layout.
        let first = run()?;
        let default_kernel =
            first.kernel().unwrap_or_default().split(' ').take(4).collect::<Vec<_>>().join(" ");
        drop(first);
        let once = device.time(|| run().map(drop))?;
        let runs = (LONGEST_SAMPLE.div_duration_f64(once) as u32).clamp(1, RUNS);

        let sample = || -> Result<[f64; 2]> {
            let start = Instant::now();
            let on_gpu = device.time(|| (0..runs).try_for_each(|_| run().map(drop)))?;
            Ok([on_gpu, start.elapsed()].map(|time| time.as_secs_f64() * 1e6 / f64::from(runs)))
        };
        self.warm_up(device)?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < self.duration || samples.len() < FEWEST_SAMPLES {
            samples.push(sample()?);
        }
        let [gpu_us, wall_us] =
            [0, 1].map(|column| median(samples.iter().map(|sample| sample[column]).collect()));

        self.write(device.path(), row, gpu_us, &format!("wall {wall_us:>9.1} us  {default_kernel}"))
    }

    /// Times `run`, which waits for its own result, by the host's clock.
    pub fn time_on_host(
        &mut self,
        device: &Device,
        row: &Row<'_>,
        run: impl Fn() -> tensor8::Result<()>,
    ) -> Result<()> {
        self.warm_up(device)?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < self.duration || samples.len() < FEWEST_SAMPLES {
            let began = Instant::now();
            run()?;
            samples.push(began.elapsed().as_secs_f64() * 1e6);
        }
        self.write(device.path(), row, median(samples), "")
    }

    pub fn write(&mut self, path: ShaderPath, row: &Row<'_>, microseconds: f64, remark: &str) -> Result<()> {
        let kernel = row.kernel.as_ref().map_or(String::new(), |name| format!(" {name}"));
        let time = format!("{microseconds:.1}");
        self.output.write_record([
            &format!("{}-{path}{kernel}", self.prefix),
            row.case,
            &row.batch.to_string(),
            row.dtype,
            &time,
        ])?;
        self.output.flush()?;
        let (teraops, gigabytes) =
            (row.operations as f64 / microseconds / 1e6, row.bytes as f64 / microseconds / 1e3);
        eprintln!(
            "  {:<26} {:<8} batch {:<3} {time:>9} us {teraops:>6.1} TOP/s {gigabytes:>5.0} GB/s {kernel} {remark}",
            row.case, row.dtype, row.batch
        );
        self.timed += 1;
        Ok(())
    }

    fn warm_up(&mut self, device: &Device) -> Result<()> {
        if self.warmed.is_some_and(|time| time.elapsed() < STAYS_WARM) {
            return Ok(());
        }
        let x = crate::random_floats(device, &[1, 128, 64, 64])?;
        let (weights, conv) = (crate::random_floats(device, &[128, 128, 3, 3])?, Conv2d::new());
        let once = device.time(|| x.conv2d(&weights, &conv).map(drop))?;
        let (start, runs) = (Instant::now(), (WARM_UP.div_duration_f64(once) as u32 / 10).clamp(1, 1000));
        while start.elapsed() < WARM_UP {
            (0..runs).try_for_each(|_| x.conv2d(&weights, &conv).map(drop))?;
            device.synchronize()?;
        }
        self.warmed = Some(Instant::now());
        Ok(())
    }

    /// A case that fails, as one too large for the device does, gets no row and does not stop the others.
    pub fn attempt(&mut self, case: &str, body: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = body(self) {
            eprintln!("  {case:<26} FAILED: {error:#}");
            self.failed += 1;
        }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.failed == 0, "{} case(s) failed", self.failed);
        ensure!(self.timed > 0, "no case was selected");
        Ok(())
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
