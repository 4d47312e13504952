//! `tensor8 quantize`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tensor8::{
    Device,
    onnx::{Model, Quantizer, Ranges, Scheme},
};

use crate::arrays::{Source, upload};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file with f32 weights
    model: PathBuf,
    /// A folder with one .npz for each sample, or one .npy if the model has one input
    #[arg(long, value_name = "FOLDER", required_unless_present_any = ["dynamic", "four_bit"])]
    calibration: Option<PathBuf>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// How to pick the range of each activation
    #[arg(long, value_enum, default_value_t, conflicts_with_all = ["dynamic", "four_bit"])]
    ranges: Method,
    /// The percentile, which implies --ranges percentile [default: 99.99]
    #[arg(long, conflicts_with_all = ["dynamic", "four_bit"])]
    percentile: Option<f64>,
    /// Quantize activations in each run, which suits transformers. Samples then only measure the error
    #[arg(long, conflicts_with = "four_bit")]
    dynamic: bool,
    /// Store the weights of matrix products in 4 bits, and keep all else in float. Samples then only measure the error
    #[arg(long)]
    four_bit: bool,
    /// Keep this node in float. May be repeated
    #[arg(long, value_name = "NODE")]
    keep_float: Vec<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Method {
    /// From the least value to the greatest
    #[default]
    Minmax,
    /// Without the rarest values at each end
    Percentile,
    /// With the least squared error
    Mse,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let ranges = match (args.ranges, args.percentile) {
        (Method::Mse, Some(_)) => bail!("--percentile does not go with --ranges mse"),
        (Method::Mse, None) => Ranges::LeastSquares,
        (Method::Minmax, None) => Ranges::MinMax,
        (_, percent) => Ranges::Percentile(percent.unwrap_or(99.99)),
    };
    let scheme = match (args.dynamic, args.four_bit) {
        (true, _) => Scheme::DynamicInt8,
        (_, true) => Scheme::Weights4Bit,
        _ => Scheme::StaticInt8,
    };
    let is_model = args
        .output
        .canonicalize()
        .is_ok_and(|output| args.model.canonicalize().is_ok_and(|model| model == output));
    ensure!(!is_model, "--output {} would replace the float model", args.output.display());
    let folder = args.output.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(
        folder.is_none_or(Path::is_dir),
        "cannot write {}: its folder does not exist",
        args.output.display()
    );
    let files = args.calibration.as_deref().map_or(Ok(Vec::new()), sample_files)?;

    let device = Device::new()?;
    let quantizer = Quantizer::load(&device, &args.model)?.scheme(scheme).ranges(ranges);
    let quantizer = args.keep_float.iter().fold(quantizer, |quantizer, node| quantizer.keep_float(node));
    let style = ProgressStyle::with_template("{msg} {bar:40} {pos}/{len} samples")?;
    let bar = ProgressBar::new(files.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut steps = ["Finding ranges", "Counting values", "Comparing outputs", "Comparing layers"]
        .into_iter()
        .enumerate()
        .filter(|&(step, _)| match step {
            0 | 1 if scheme != Scheme::StaticInt8 => false,
            _ => step != 1 || ranges != Ranges::MinMax,
        });
    let mut current = 0;
    let report = quantizer.write(&args.output, files.len(), |index| {
        if index == 0 {
            bar.set_message(steps.next().map_or("", |(_, name)| name));
        }
        bar.set_position(index as u64);
        current = index;
        upload(&[source(&files[index], quantizer.model())?], &device, quantizer.model())
    });
    drop(bar);
    let report =
        report.map_err(|error| match error.to_string().contains(&format!(": sample {current}: ")) {
            true => error.context(format!("cannot use {}", files[current].display())),
            false => error,
        })?;
    Ok(writeln!(out, "Wrote {}\n{report}", args.output.display())?)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// In the order of their names, without hidden files.
fn sample_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut files = list().with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|path| (has_extension(path, "npz") || has_extension(path, "npy")) && !is_hidden(path));
    ensure!(
        !files.is_empty(),
        "the folder {} has no samples: it is empty of .npz and .npy files",
        folder.display()
    );
    files.sort();
    Ok(files)
}

fn source(file: &Path, model: &Model) -> Result<Source> {
    match model.inputs() {
        _ if has_extension(file, "npz") => Ok(Source::Archive(file.into())),
        [input] => Ok(Source::Named(input.name.clone(), file.into())),
        inputs => bail!(
            "{} holds one array, and the model has {} inputs; use .npz files",
            file.display(),
            inputs.len()
        ),
    }
}
