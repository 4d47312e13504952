//! Labels photos with an int8 ResNet-18.
//!
//! ```sh
//! cargo run --release --example classify -- photo.jpg
//! ```

mod download;
mod photo;
mod prepare;
mod resnet;

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::json;
use tensor8::Device;

use crate::{photo::Photo, resnet::ResNet};

const LABELS: &str = include_str!("labels.txt");
const TOP: usize = 5;
/// Photos that go through the network together.
const BATCH: usize = 8;

/// Labels photos with an int8 ResNet-18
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
    /// Read timm's ResNet weights, or a saved int8 model, from this safetensors file instead of downloading
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Calibrate on the photos in this folder instead of the bundled ones
    #[arg(long, value_name = "DIR")]
    calibrate: Option<PathBuf>,
    /// Also save the int8 model here, for --weights to read
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Run the f32 model instead
    #[arg(long, conflicts_with_all = ["calibrate", "save"])]
    float: bool,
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
    let mut unreadable = 0;
    for paths in args.photos.chunks(BATCH) {
        // One bad file does not cost the others their labels.
        let open = |path| Photo::open(path).inspect_err(|error| eprintln!("error: {error:#}")).ok();
        let photos: Vec<Photo> = paths.iter().map(PathBuf::as_path).filter_map(open).collect();
        unreadable += paths.len() - photos.len();
        if !photos.is_empty() {
            let model = match &mut model {
                Some(model) => model,
                none => none.insert(load(&device, args, &photos)?),
            };
            label(&device, model, &photos, args)?;
        }
    }
    ensure!(unreadable == 0, "{unreadable} of {} photo(s) could not be read", args.photos.len());
    Ok(())
}

/// Loads the model and says how fast it runs on `photos`.
fn load(device: &Device, args: &Args, photos: &[Photo]) -> Result<ResNet> {
    let weights = args.weights.clone().map_or_else(download::weights, Ok)?;
    let model = if args.float {
        prepare::float(device, &weights)?
    } else {
        prepare::int8(device, &weights, args.calibrate.as_deref())?
    };
    if let Some(path) = &args.save {
        model.save(path)?;
    }
    if !args.json {
        let input = photo::batch(device, &photos[..1])?;
        let time = || -> Result<f64> {
            let start = Instant::now();
            model.logits(&input)?.to_vec::<f32>()?;
            Ok(start.elapsed().as_secs_f64() * 1e3)
        };
        let (first, second) = (time()?, time()?);
        eprintln!(
            "time:    {second:.1} ms a photo ({first:.0} ms for the first, which compiles the shaders)"
        );
    }
    Ok(model)
}

fn label(device: &Device, model: &ResNet, photos: &[Photo], args: &Args) -> Result<()> {
    let labels: Vec<&str> = LABELS.lines().collect();
    let logits = model.logits(&photo::batch(device, photos)?)?;
    ensure!(
        logits.shape()[1] == labels.len(),
        "the model has {} classes, not ImageNet's {}",
        logits.shape()[1],
        labels.len()
    );
    let (probabilities, logits) = (logits.softmax(-1)?.to_vec::<f32>()?, logits.to_vec::<f32>()?);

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
