//! Fetches a file from the Hugging Face hub, once.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

/// Where downloads and quantized models are kept. Deleting it loses nothing.
pub fn cache_folder() -> Option<PathBuf> {
    dirs::cache_dir().map(|folder| folder.join("tensor8").join("models"))
}

/// The cached file, downloaded first if it is missing or damaged. `bar` follows the download, and may be hidden.
pub fn cached(
    repository: &str,
    file: &str,
    bar: &ProgressBar,
    is_whole: impl Fn(&Path) -> bool,
) -> Result<PathBuf> {
    let folder = cache_folder().context("this system has no cache folder")?;
    let path = folder.join(format!("{repository}/{file}").replace('/', "--"));
    if !is_whole(&path) {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
        let url = format!("{}/{repository}/resolve/main/{file}", hub.trim_end_matches('/'));
        eprintln!("downloading {file} of {repository} to {}", folder.display());
        fetch(&url, &folder, &path, bar, is_whole).with_context(|| format!("cannot download {url}"))?;
    }
    Ok(path)
}

/// The file gets its name only once it is whole.
fn fetch(
    url: &str,
    folder: &Path,
    path: &Path,
    bar: &ProgressBar,
    is_whole: impl Fn(&Path) -> bool,
) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;

    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let patience = Some(std::time::Duration::from_secs(300));
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .timeout_recv_body(patience.map(|time| 12 * time));
    let body = config.build().new_agent().get(url).call()?.into_body();

    body.content_length().into_iter().for_each(|length| bar.set_length(length));
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    std::io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
    bar.finish_and_clear();

    ensure!(is_whole(file.path()), "what arrived is not the file");
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
