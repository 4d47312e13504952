//! The thread that downloads, decodes, compiles and waits, so that the window never does.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use anyhow::{Context as _, Result};
use image::{DynamicImage, RgbaImage};
use indicatif::ProgressBar;
use tensor8::{Device, Safetensors};

use crate::{
    analysis::{Analyser, Analysis},
    download, photo, prepare,
    resnet::ResNet,
};

/// No screen shows more, and every GPU takes a texture of this size.
const LONGEST_SIDE: u32 = 2048;

pub enum Report {
    Busy(&'static str),
    Ready,
    Done(Analysis),
    Failed(String),
}

pub struct Worker {
    pub photos: Sender<PathBuf>,
    pub reports: Receiver<Report>,
    /// Hidden: the window draws it.
    pub download: ProgressBar,
}

impl Worker {
    /// `notify` follows each report.
    pub fn start(device: Device, weights: Option<PathBuf>, notify: impl Fn() + Send + 'static) -> Self {
        let ((photos, requests), (sender, reports)) = (mpsc::channel::<PathBuf>(), mpsc::channel());
        let (download, bar) = {
            let bar = ProgressBar::hidden();
            (bar.clone(), bar)
        };
        thread::spawn(move || {
            let report = |report: Report| sender.send(report).map_or((), |()| notify());
            let failed = |error: anyhow::Error| Report::Failed(format!("{error:#}"));
            let load = || load(&device, weights.as_deref(), &bar, &report);
            let mut analyser = load().map_err(|error| report(failed(error))).ok();
            analyser.iter().for_each(|_| report(Report::Ready));
            while let Ok(path) = requests.recv() {
                // Only the newest photo matters. It also tries a failed download again.
                let path = requests.try_iter().last().unwrap_or(path);
                let outcome = analyser.take().map_or_else(load, Ok).and_then(|loaded| {
                    report(Report::Busy("Looking"));
                    analyser.insert(loaded).analyse(&decode(&path)?)
                });
                report(outcome.map_or_else(failed, Report::Done));
            }
        });
        Self { photos, reports, download }
    }
}

fn load(
    device: &Device,
    weights: Option<&Path>,
    bar: &ProgressBar,
    report: &impl Fn(Report),
) -> Result<Analyser> {
    report(Report::Busy("Fetching the model"));
    bar.reset();
    let is_whole = |file: &Path| Safetensors::open(file).is_ok();
    let fetch = || download::cached("timm/resnet18.a1_in1k", "model.safetensors", bar, is_whole);
    let weights = weights.map_or_else(fetch, |path| Ok(path.to_owned()))?;

    // Calibrating is seconds of work on a slow GPU, and frames would queue behind it on the window's device.
    report(Report::Busy("Quantizing the model"));
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("int8.safetensors");
    prepare::int8(&Device::new()?, &weights, None)?.save(&file)?;

    report(Report::Busy("Compiling"));
    Analyser::new(
        device,
        &ResNet::from_saved(device, &Safetensors::open(&file)?)?.context("the model is not int8")?,
    )
}

fn decode(path: &Path) -> Result<RgbaImage> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let image = photo::upright(&bytes).with_context(|| format!("cannot decode {}", path.display()))?;
    let image = DynamicImage::from(photo::on_white(&image));
    let fits = image.width().max(image.height()) <= LONGEST_SIDE;
    Ok(if fits { image } else { image.thumbnail(LONGEST_SIDE, LONGEST_SIDE) }.into_rgba8())
}
