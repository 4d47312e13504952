//! Times tensor8's operations. The case lists are compiled in, so the binary runs anywhere by itself.
//!
//! Rows go to standard output as `peer,case,batch,dtype,median_us`, and a table for people to standard error.

mod conv;
mod host;
mod lengths;
mod matmul;
mod models;
mod patches;
#[path = "../../../../examples/classify/resnet.rs"]
#[expect(dead_code, reason = "the benchmark has no timm weights to load")]
mod resnet;
mod rows;
mod timing;

use std::{panic::resume_unwind, path::PathBuf, thread};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Parser;
use serde::de::DeserializeOwned;
use tensor8::{
    Device, ShaderPath, Specialization, Tensor,
    internals::{LayerPlan, TestHooks as _},
};

use crate::timing::Report;

/// Times tensor8's operations with GPU timestamps
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// Case files, with the columns of one of those in xtask/bench [default: all of those, the host's costs and the models]
    files: Vec<PathBuf>,
    /// Run only the cases whose name contains one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Batch sizes for the convolutions
    #[arg(long, value_delimiter = ',', default_value = "1,32", value_parser = clap::value_parser!(u32).range(1..))]
    batches: Vec<u32>,
    /// Paths to time [default: the adapter's best]
    #[arg(long, value_delimiter = ',')]
    paths: Vec<ShaderPath>,
    /// Time every kernel whose name contains this, in place of the default choice
    #[arg(long, value_name = "PART", num_args = 0..=1, default_missing_value = "")]
    kernels: Option<String>,
    /// With --kernels, also split each sum these many ways
    #[arg(long, value_delimiter = ',', requires = "kernels")]
    splits: Vec<usize>,
    /// Convolve by explicit im2col and a matrix product
    #[arg(long, conflicts_with = "kernels")]
    im2col: bool,
    /// Give the weights zero points too
    #[arg(long)]
    weight_zero_points: bool,
    /// Choose kernels with the autotuner, starting from nothing
    #[arg(long, conflicts_with_all = ["kernels", "im2col"])]
    autotune: bool,
    /// Use generic pipelines
    #[arg(long)]
    generic: bool,
    /// How long to measure each row, after 250 ms of warming up
    #[arg(long, default_value_t = 100)]
    milliseconds: u64,
    /// Print the profile of each model
    #[arg(long)]
    profile: bool,
    /// Time this ONNX text encoder at 200 lengths, in place of the cases
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    encoder: Option<PathBuf>,
    /// Be a process whose start is timed: load this model and run it once
    #[arg(long, hide = true)]
    first_result: Option<PathBuf>,
    #[arg(long, hide = true)]
    settle: bool,
    /// With --first-result, run the self-test of the SPIR-V kernels, as on a driver that has not been tested
    #[arg(long, hide = true)]
    self_test: bool,
}

impl Args {
    fn selects(&self, case: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| case.contains(part))
    }

    /// Those of the plans, whole and split, whose name contains `part`.
    fn forced(&self, plans: Vec<LayerPlan>, part: &str) -> impl Iterator<Item = LayerPlan> {
        let with_splits = |plan: LayerPlan| {
            [plan].into_iter().chain(self.splits.iter().map(move |&splits| plan.split(splits)))
        };
        plans.into_iter().flat_map(with_splits).filter(move |plan| plan.to_string().contains(part))
    }
}

/// Prepares every kernel of a case before any is timed, so that the GPU does not cool down between them.
fn on_all_cores<T: Sync, R: Send>(items: &[T], prepare: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let share = items.len().div_ceil(thread::available_parallelism()?.get()).max(1);
    thread::scope(|scope| {
        let threads = Vec::from_iter(
            items.chunks(share).map(|part| scope.spawn(|| Vec::from_iter(part.iter().map(&prepare)))),
        );
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

enum Cases {
    Conv(Vec<conv::Case>),
    Matmul(Vec<matmul::Case>),
    Patches(Vec<patches::Case>),
    Rows(Vec<rows::Case>),
}

impl Cases {
    /// The header says which kind a file holds, and which separator it uses.
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let header = text.lines().next().unwrap_or_default().to_lowercase();
        let separator =
            [b';', b'\t'].into_iter().find(|&byte| header.contains(char::from(byte))).unwrap_or(b',');
        if header.contains("cin") {
            records(text, separator).map(Self::Conv)
        } else if header.contains("matrices") {
            records(text, separator).map(Self::Matmul)
        } else if header.contains("channels") {
            records(text, separator).map(Self::Patches)
        } else if header.contains("shape") {
            records(text, separator).map(Self::Rows)
        } else {
            bail!(
                "the first line must be `name,cin,h,w,cout,k,stride,pad,dilation,groups`, `name,op,shape,axis`, \
                 `name,dtypes,matrices,m,k,n` or `name,op,dtype,channels,h,w,k,stride,pad,dilation`"
            )
        }
    }
}

fn records<T: DeserializeOwned>(text: &str, separator: u8) -> Result<Vec<T>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).trim(csv::Trim::All).comment(Some(b'#')).flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    let header: csv::StringRecord = reader.headers()?.iter().map(str::to_lowercase).collect();
    let mut cases = Vec::new();
    for record in reader.records() {
        let record = record?;
        if record.iter().any(|field| !field.is_empty()) {
            ensure!(
                record.iter().skip(header.len()).all(str::is_empty),
                "{record:?} has more fields than the header"
            );
            cases.push(record.deserialize(Some(&header))?);
        }
    }
    Ok(cases)
}

/// The size of a shape, refused before the host tries to fill one that no device would take.
fn elements(shape: &[usize]) -> Result<usize> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    count.filter(|&count| count <= i32::MAX as usize).with_context(|| format!("shape {shape:?} is too large"))
}

fn random_floats(device: &Device, shape: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..elements(shape)?).map(|_| rng.f32() * 4.0 - 2.0).collect();
    Ok(Tensor::from_slice(device, &values, shape)?)
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(model) = &args.first_result {
        let specialization = if args.generic { Specialization::Never } else { Specialization::default() };
        let builder = Device::builder().specialization(specialization);
        let builder = if args.self_test { builder.untested() } else { builder };
        return models::first_result(&builder, model, args.settle);
    }
    let mut report = Report::new(args.milliseconds, args.autotune)?;
    if let Some(file) = &args.encoder {
        lengths::run(&Device::new()?, file, &mut report)?;
        return report.finish();
    }
    let read = |file: &PathBuf| {
        let cases = std::fs::read_to_string(file).map_err(Into::into).and_then(|text| Cases::parse(&text));
        cases.with_context(|| format!("cannot read cases from {}", file.display()))
    };
    let lists: Vec<Cases> = if args.files.is_empty() {
        let built_in = [
            include_str!("../../../bench/conv_cases.csv"),
            include_str!("../../../bench/row_cases.csv"),
            include_str!("../../../bench/patch_cases.csv"),
            include_str!("../../../bench/matmul_cases.csv"),
        ];
        built_in.into_iter().map(Cases::parse).collect::<Result<_>>()?
    } else {
        args.files.iter().map(read).collect::<Result<_>>()?
    };

    let specialization = if args.generic { Specialization::Never } else { Specialization::UpFront };
    let caps: Vec<Option<ShaderPath>> =
        if args.paths.is_empty() { vec![None] } else { args.paths.iter().copied().map(Some).collect() };
    for cap in caps {
        let builder =
            Device::builder().max_path(cap.unwrap_or(ShaderPath::Native)).specialization(specialization);
        let builder = if args.autotune { builder.no_cache() } else { builder }.autotune(args.autotune);
        let device = builder.open()?;
        ensure!(
            cap.is_none_or(|path| path == device.path()),
            "{device:?} does not have the path that was asked for"
        );
        eprintln!("{device:?}");
        for list in &lists {
            match list {
                Cases::Conv(cases) => cases.iter().for_each(|case| case.run(&device, &args, &mut report)),
                Cases::Matmul(cases) => cases.iter().for_each(|case| case.run(&device, &args, &mut report)),
                Cases::Patches(cases) => cases.iter().for_each(|case| case.run(&device, &args, &mut report)),
                Cases::Rows(cases) => cases.iter().for_each(|case| case.run(&device, &args, &mut report)),
            }
        }
        drop(device);
        if args.files.is_empty() {
            host::run(&builder, &args, &mut report);
            models::run(&builder, &args, &mut report);
        }
    }
    report.finish()
}
