//! Fetches the weights, once.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tensor8::Safetensors;
use ureq::tls::{RootCerts, TlsConfig};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Model {
    Resnet18,
    Resnet50,
}

/// Where downloads and quantized models are kept. Deleting it loses nothing.
pub fn cache_folder() -> Option<PathBuf> {
    dirs::cache_dir().map(|folder| folder.join("tensor8").join("models"))
}

/// The cached weights, downloaded first if they are missing or damaged.
pub fn weights(model: Model) -> Result<PathBuf> {
    let repository = match model {
        Model::Resnet18 => "timm/resnet18.a1_in1k",
        Model::Resnet50 => "timm/resnet50.a1_in1k",
    };
    let folder =
        cache_folder().context("this system has no cache folder; give the weights with --weights")?;
    let path = folder.join(format!("{}.safetensors", repository.replace('/', "--")));
    if Safetensors::open(&path).is_err() {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
        let url = format!("{}/{repository}/resolve/main/model.safetensors", hub.trim_end_matches('/'));
        eprintln!("downloading {repository} to {}", path.display());
        fetch(&url, &folder, &path)
            .with_context(|| format!("cannot download {url}; --weights reads a local copy"))?;
    }
    Ok(path)
}

/// The file gets its name only once it is whole.
fn fetch(url: &str, folder: &Path, path: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;

    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let patience = Some(std::time::Duration::from_secs(300));
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(patience)
        .timeout_recv_response(patience);
    let body = config.build().new_agent().get(url).call()?.into_body();

    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    std::io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
    bar.finish_and_clear();

    Safetensors::open(file.path())?;
    file.persist(path)?;
    Ok(())
}
