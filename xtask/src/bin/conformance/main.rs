//! Runs folders of ONNX cases, which `xtask/onnx` writes. `cargo xtask conformance` builds and runs this.
//!
//! A case holds `case.json`, `input_N.npy` for each input, and `output_N.npy` for the outputs that it checks.

mod lengths;
#[path = "../../../../src/bin/tensor8/npy.rs"]
#[expect(dead_code, reason = "no array is written here")]
mod npy;
mod through_ort;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use npy::Array;
use tensor8::{Device, Specialization, Tensor, internals, onnx::Model};

const KNOWN_FAILURES: &str = include_str!("../../../onnx/known_failures.txt");

#[derive(Parser)]
struct Args {
    /// Folders that hold a folder for each case
    #[arg(required = true)]
    folders: Vec<PathBuf>,
    #[arg(long, default_value = "")]
    only: String,
    /// If not 0, let a model's pipelines settle, and then expect the same bits from this many runs
    #[arg(long, default_value_t = 0)]
    repeats: usize,
    /// Run each model as a program would that knows only the `ort` crate
    #[arg(long)]
    through_ort: bool,
    /// Take only the zoo's text models, and run each case on a program that is padded beyond its length
    #[arg(long)]
    padded: bool,
}

#[derive(serde::Deserialize)]
struct Case {
    /// From the case's folder.
    model: PathBuf,
    check: Check,
    /// The most dispatches in a run, none of which may write floats between two convolutions.
    dispatches: Option<usize>,
}

/// How an output must agree with the expected one.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Check {
    /// As NumPy's `allclose`.
    Close {
        rtol: f64,
        atol: f64,
    },
    LeastCosine(f64),
    /// The Euclidean distance, relative to the expected output's length.
    MostDistance(f64),
    /// Of the regions above one half.
    LeastIou(f64),
    /// The expected output holds a class for each row, and this share of the rows must peak there.
    TopOne {
        least: f64,
        most: f64,
    },
}

fn main() -> Result<()> {
    let args = Args::parse();
    let entries = KNOWN_FAILURES.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let known: BTreeMap<&str, &str> = entries
        .map(|line| line.split_once(": ").context("a known failure lacks its reason"))
        .collect::<Result<_>>()?;
    let device = Device::builder()
        .specialization(if args.repeats > 0 { Specialization::Background } else { Specialization::Never })
        .open()?;
    eprintln!("{device:?}");

    let mut sessions = args.through_ort.then(|| through_ort::Sessions::new(&device)).transpose()?;

    let (mut surprises, mut total) = (0, 0);
    for folder in &args.folders {
        let mut cases = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<Result<Vec<_>>>()?;
        cases.retain(|name| name.contains(&args.only) && folder.join(name).join("case.json").exists());
        cases.retain(|name| !args.padded || lengths::has_a_length(name));
        cases.sort();
        let mut passed = 0;
        for name in &cases {
            let outcome = match &mut sessions {
                Some(sessions) => run_through_ort(sessions, &folder.join(name)),
                None => run(&device, &folder.join(name), &args),
            };
            passed += usize::from(outcome.is_ok());
            surprises += usize::from(outcome.is_ok() == known.contains_key(name.as_str()));
            match (outcome, known.get(name.as_str())) {
                (Ok(_), Some(reason)) => eprintln!("{name}: PASSES, but is listed as failing: {reason}"),
                (Err(error), None) => eprintln!("{name}: FAILS: {error:#}"),
                (Ok(figures), None) if !name.starts_with("test_") => eprintln!("{name}: {figures}"),
                _ => {}
            }
        }
        eprintln!("{passed} of {} cases pass in {}", cases.len(), folder.display());
        total += cases.len();
    }
    ensure!(total > 0, "no case was selected");
    ensure!(surprises == 0, "{surprises} case(s) differ from xtask/onnx/known_failures.txt");
    Ok(())
}

/// `side` is `input` or `output`.
fn arrays(folder: &Path, side: &str) -> Result<Vec<Array>> {
    let files =
        (0..).map(|index| folder.join(format!("{side}_{index}.npy"))).take_while(|file| file.exists());
    files.map(|file| Array::read(&file)).collect()
}

fn run_through_ort(sessions: &mut through_ort::Sessions, folder: &Path) -> Result<String> {
    let case: Case = serde_json::from_slice(&fs::read(folder.join("case.json"))?)?;
    let found = sessions.run(&folder.join(&case.model), &arrays(folder, "input")?)?;
    Ok(case.check.apply(&found, &Array::read(&folder.join("output_0.npy"))?)? + " through ort")
}

fn run(device: &Device, folder: &Path, &Args { repeats, padded, .. }: &Args) -> Result<String> {
    let case: Case = serde_json::from_slice(&fs::read(folder.join("case.json"))?)?;
    let model = Model::load(device, folder.join(&case.model))?;
    let given = arrays(folder, "input")?.into_iter().zip(model.inputs());
    let tensors =
        given.map(|(array, port)| array.upload(device, &model, &port.name)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<(&str, &Tensor)> =
        model.inputs().iter().map(|port| port.name.as_str()).zip(&tensors).collect();
    let expected = arrays(folder, "output")?;
    ensure!((1..=model.outputs().len()).contains(&expected.len()), "the case has {} outputs", expected.len());
    if padded {
        lengths::vary(&model, &inputs)?;
    }

    let run = || -> Result<Vec<Array>> {
        let outputs = model.run(inputs.iter().copied())?;
        outputs
            .iter()
            .zip(model.outputs())
            .take(expected.len())
            .map(|(tensor, port)| Array::start_download(tensor, port.element_type)?())
            .collect()
    };
    let compare = |found: &[Array]| {
        found
            .iter()
            .zip(&expected)
            .map(|(found, expected)| case.check.apply(found, expected))
            .collect::<Result<Vec<_>>>()
    };
    let mut figures = compare(&run()?)?;
    if repeats > 0 {
        device.settle();
        let settled = run()?;
        figures = compare(&settled)?;
        let bits = |arrays: &[Array]| -> Vec<u64> {
            arrays.iter().flat_map(Array::numbers).map(f64::to_bits).collect()
        };
        for repeat in 1..repeats {
            ensure!(bits(&run()?) == bits(&settled), "run {repeat} differs from the first");
        }
    }

    // An `If` between two constants runs no program.
    let program = match internals::onnx_program(&model, &inputs) {
        Err(_) if case.dispatches.is_none() => return Ok(figures.join(", ")),
        program => program?,
    };
    if let Some(most) = case.dispatches {
        let steps =
            internals::operations(&program).into_iter().zip(internals::shapes(&program)).collect::<Vec<_>>();
        let layers = steps
            .iter()
            .rposition(|(operation, _)| operation.contains("conv2d"))
            .context("no convolution")?;
        let float = steps[..=layers].iter().find(|(_, shapes)| shapes.contains("-> f"));
        ensure!(
            steps.len() <= most && float.is_none(),
            "{} dispatches, with floats from {float:?}",
            steps.len()
        );
    }
    Ok(format!("{}; {} dispatches", figures.join(", "), program.dispatch_count()))
}

impl Check {
    /// The figure that was measured.
    fn apply(self, found: &Array, expected: &Array) -> Result<String> {
        let same_kind = (found.ty(), &found.shape) == (expected.ty(), &expected.shape)
            || matches!(self, Self::TopOne { .. });
        ensure!(
            same_kind,
            "got {} {:?}, expected {} {:?}",
            found.ty(),
            found.shape,
            expected.ty(),
            expected.shape
        );
        let (found, expected) = (Vec::from_iter(found.numbers()), Vec::from_iter(expected.numbers()));
        let pairs = || found.iter().copied().zip(expected.iter().copied());
        let sum = |term: fn(f64, f64) -> f64| pairs().map(|(a, b)| term(a, b)).sum::<f64>();
        let (name, figure, allowed) = match self {
            Self::Close { rtol, atol } => {
                let close = |(a, b): (f64, f64)| {
                    a == b
                        || (a.is_nan() && b.is_nan())
                        || (b.is_finite() && (a - b).abs() <= atol + rtol * b.abs())
                };
                let wrong = pairs().enumerate().find(|&(_, pair)| !close(pair));
                ensure!(wrong.is_none(), "index, result and expected value: {wrong:?}");
                (
                    "largest difference",
                    pairs().map(|(a, b)| (a - b).abs()).fold(0.0, f64::max),
                    0.0..=f64::INFINITY,
                )
            }
            Self::LeastCosine(least) => {
                ("cosine", sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(), least..=2.0)
            }
            Self::MostDistance(most) => {
                ("distance", (sum(|a, b| (a - b).powi(2)) / sum(|_, b| b * b)).sqrt(), 0.0..=most)
            }
            Self::LeastIou(least) => (
                "IoU",
                sum(|a, b| (a.min(b) > 0.5).into()) / sum(|a, b| (a.max(b) > 0.5).into()),
                least..=1.0,
            ),
            Self::TopOne { least, most } => {
                let rows = found.chunks(found.len() / expected.len());
                let peak = |row: &[f64]| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
                let hits =
                    rows.zip(&expected).filter(|(row, class)| peak(row) == Some(**class as usize)).count();
                ("top-1", hits as f64 / expected.len() as f64, least..=most)
            }
        };
        ensure!(allowed.contains(&figure), "{name} {figure} is not in {allowed:?}");
        Ok(format!("{name} {figure:.8} in {allowed:.6?}"))
    }
}
