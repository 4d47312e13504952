//! From a file of weights to a model that is ready to run. Quantized models are kept for the next time.

use std::{
    hash::{DefaultHasher, Hasher as _},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use tensor8::{Device, Safetensors};

use crate::{
    download::cache_folder,
    photo::{self, Photo},
    resnet::ResNet,
};

/// Photos that go through the network together.
pub const BATCH: usize = 8;

/// `CREDITS.md` names their authors.
const SAMPLES: [(&str, &[u8]); 4] = [
    ("astronaut", include_bytes!("samples/astronaut.png")),
    ("chelsea", include_bytes!("samples/chelsea.png")),
    ("coffee", include_bytes!("samples/coffee.png")),
    ("rocket", include_bytes!("samples/rocket.jpg")),
];

pub fn float(device: &Device, weights: &Path) -> Result<ResNet> {
    let file = Safetensors::open(weights)?;
    ensure!(
        ResNet::from_saved(device, &file)?.is_none(),
        "{} is an int8 model, and --float needs the original",
        weights.display()
    );
    ResNet::from_timm(device, &file)
}

pub fn int8(device: &Device, weights: &Path, calibration: Option<&Path>) -> Result<ResNet> {
    let bytes = std::fs::read(weights).with_context(|| format!("cannot read {}", weights.display()))?;
    let mut fingerprint = DefaultHasher::new();
    fingerprint.write(&bytes);
    let file =
        Safetensors::from_bytes(bytes).with_context(|| format!("cannot load {}", weights.display()))?;
    if let Some(model) = ResNet::from_saved(device, &file)? {
        ensure!(
            calibration.is_none(),
            "{} is already quantized, so --calibrate cannot apply",
            weights.display()
        );
        return Ok(model);
    }

    let photos = match calibration {
        Some(folder) => photos_in(folder)?,
        None => SAMPLES.into_iter().map(|(name, bytes)| Photo::decode(name, bytes)).collect::<Result<_>>()?,
    };
    // A kept model serves only the weights, the photos and the code that it was made from.
    photos.iter().for_each(|photo| fingerprint.write(photo.pixels()));
    fingerprint.write(include_bytes!("resnet.rs"));
    let kept = cache_folder()
        .map(|folder| folder.join(format!("resnet-int8-{:016x}.safetensors", fingerprint.finish())));
    let file_kept = kept.as_ref().and_then(|path| Safetensors::open(path).ok());
    if let Some(model) = file_kept.and_then(|file| ResNet::from_saved(device, &file).ok()?) {
        return Ok(model);
    }

    eprintln!("calibrating on {} photo(s)", photos.len());
    let model = ResNet::from_timm(device, &file)?
        .quantize(device, photos.chunks(BATCH).map(|photos| photo::batch(device, photos)))?;
    if let Some(Err(error)) = kept.map(|path| keep(&model, &path)) {
        eprintln!("warning: the next run will calibrate again: {error:#}");
    }
    Ok(model)
}

fn keep(model: &ResNet, path: &Path) -> Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    model.save(path)
}

/// The photos in a folder, by name. Other files are passed over, aloud.
fn photos_in(folder: &Path) -> Result<Vec<Photo>> {
    let entries =
        std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    paths.retain(|path| {
        path.is_file() && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    let open = |path: &PathBuf| Photo::open(path).inspect_err(|error| eprintln!("warning: {error:#}")).ok();
    let photos: Vec<Photo> = paths.iter().filter_map(open).collect();
    ensure!(!photos.is_empty(), "{} holds no photo to calibrate on", folder.display());
    Ok(photos)
}
