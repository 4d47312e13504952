//! Labels photos with an int8 ResNet.
//!
//! ```sh
//! cargo run --release --example classify -- photo.jpg
//! ```

#[path = "../common/download.rs"]
mod download;
mod photo;
mod prepare;
#[cfg(test)]
mod released;
mod resnet;

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use indicatif::ProgressBar;
use serde_json::json;
use tensor8::{Device, Program, Safetensors, Tensor};

use crate::{photo::Photo, prepare::BATCH, resnet::ResNet};

const LABELS: &str = include_str!("labels.txt");
const TOP: usize = 5;

/// Labels photos with an int8 ResNet
#[derive(Parser)]
#[command(name = "classify")]
struct Args {
    /// JPEG, PNG, WebP, GIF, TIFF or BMP files, of any size
    #[arg(required = true)]
    photos: Vec<PathBuf>,
    /// Print one line of JSON for each photo
    #[arg(long)]
    json: bool,
    /// Add all 1,000 logits to the JSON
    #[arg(long, requires = "json")]
    logits: bool,
    /// The network to download
    #[arg(long, value_enum, default_value = "resnet18")]
    model: Model,
    /// Read timm's ResNet weights, or a saved int8 model, from this safetensors file instead of downloading
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Calibrate on the photos in this folder instead of the bundled ones
    #[arg(long, value_name = "DIR")]
    calibrate: Option<PathBuf>,
    /// Also save the int8 model here, for --weights to read
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Print the time of each dispatch, and write a Chrome trace to FILE if one is given
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    profile: Option<Option<PathBuf>>,
    /// Run the f32 model instead
    #[arg(long, conflicts_with_all = ["calibrate", "save"])]
    float: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Model {
    Resnet18,
    Resnet50,
}

impl Model {
    fn weights(self) -> Result<PathBuf> {
        let repository = match self {
            Self::Resnet18 => "timm/resnet18.a1_in1k",
            Self::Resnet50 => "timm/resnet50.a1_in1k",
        };
        download::cached(repository, "model.safetensors", &ProgressBar::no_length(), |file| {
            Safetensors::open(file).is_ok()
        })
        .context("no weights; --weights reads a local copy")
    }
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as `head` does.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    let device = Device::new()?;
    let units = if device.has_matrix_units() { " with matrix units" } else { "" };
    eprintln!("adapter: {}\npath:    {}{units}", device.adapter_name(), device.path());

    let mut model = None;
    // One for the whole batches, and one for what is left over.
    let mut programs = HashMap::new();
    let mut unreadable = 0;
    for paths in args.photos.chunks(BATCH) {
        // One bad file does not cost the others their labels.
        let open = |path| Photo::open(path).inspect_err(|error| eprintln!("error: {error:#}")).ok();
        let photos: Vec<Photo> = paths.iter().map(PathBuf::as_path).filter_map(open).collect();
        unreadable += paths.len() - photos.len();
        if !photos.is_empty() {
            let model = match &mut model {
                Some(model) => model,
                none => none.insert(load(&device, args)?),
            };
            let (input, first) = (photo::batch(&device, &photos)?, programs.is_empty());
            let program = match programs.entry(photos.len()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(trace(model, &input, args, first)?),
            };
            label(&program.run([&input])?, &photos, args)?;
        }
    }
    ensure!(unreadable == 0, "{unreadable} of {} photo(s) could not be read", args.photos.len());
    Ok(())
}

fn load(device: &Device, args: &Args) -> Result<ResNet> {
    let weights = args.weights.clone().map_or_else(|| args.model.weights(), Ok)?;
    let model = if args.float {
        prepare::float(device, &weights)?
    } else {
        prepare::int8(device, &weights, args.calibrate.as_deref())?
    };
    if let Some(path) = &args.save {
        model.save(path)?;
    }
    Ok(model)
}

/// A program from photos like `input` to their logits and probabilities. The `first` says how fast it is.
fn trace(model: &ResNet, input: &Tensor, args: &Args, first: bool) -> Result<Program<[Tensor; 2]>> {
    let start = Instant::now();
    let program = Program::builder().trace(&[input.spec()], |inputs| {
        let logits = model.logits(&inputs[0])?;
        anyhow::Ok([logits.clone(), logits.softmax(-1)?])
    })?;
    if first && !args.json {
        let finish = || program.run([input])?[0].to_vec::<f32>().map(|_| start.elapsed().as_secs_f64() * 1e3);
        let (first, second) = (finish()?, finish()?);
        let each = (second - first) / input.shape()[0] as f64;
        eprintln!("time:    {each:.1} ms a photo, after {first:.0} ms to compile and run once");
    }
    if let Some(file) = args.profile.as_ref().filter(|_| first) {
        program.run([input])?;
        input.device().settle();
        let profile = program.profile([input])?;
        eprintln!("{profile}\n{:?}", program.memory());
        if let Some(file) = file {
            std::fs::write(file, profile.to_chrome_trace())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(program)
}

fn label([logits, probabilities]: &[Tensor; 2], photos: &[Photo], args: &Args) -> Result<()> {
    let labels: Vec<&str> = LABELS.lines().collect();
    ensure!(
        logits.shape()[1] == labels.len(),
        "the model has {} classes, not ImageNet's {}",
        logits.shape()[1],
        labels.len()
    );
    let (probabilities, logits) = (probabilities.to_vec::<f32>()?, logits.to_vec::<f32>()?);

    let mut out = std::io::stdout().lock();
    for (photo, (probabilities, logits)) in
        photos.iter().zip(probabilities.chunks(labels.len()).zip(logits.chunks(labels.len())))
    {
        let mut classes: Vec<usize> = (0..labels.len()).collect();
        classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let top = classes[..TOP].iter().map(|&class| (class, labels[class], probabilities[class]));
        if args.json {
            let top = top.map(|(class, label, probability)| json!({ "class": class, "label": label, "probability": probability }));
            let mut line = json!({ "path": photo.name, "top": top.collect::<Vec<_>>() });
            if args.logits {
                line["logits"] = json!(logits);
            }
            writeln!(out, "{line}")?;
        } else {
            writeln!(out, "\n{}", photo.name)?;
            top.into_iter().try_for_each(|(_, label, probability)| {
                writeln!(out, "{:>7.1}%  {label}", 100.0 * probability)
            })?;
        }
    }
    Ok(())
}
