//! `cargo xtask api`

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use crate::process::{self, cargo, root};

/// The commit of the last release.
const RELEASE: &str = "a2adb0b";
const FEATURE_SETS: [&[&str]; 3] = [&["--no-default-features"], &[], &["--all-features"]];

pub fn run() -> Result<()> {
    let (checker, scratch) = (process::build("check-api")?, tempfile::tempdir()?);
    let (archive, release) = (scratch.path().join("release.tar"), scratch.path().join("release"));
    process::run(
        Command::new("git").current_dir(root()).args(["archive", RELEASE, "--output"]).arg(&archive),
    )
    .with_context(|| format!("this takes a clone that has commit {RELEASE}"))?;
    fs::create_dir(&release)?;
    process::run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&release))?;

    for features in FEATURE_SETS {
        eprintln!("Comparing the API with {RELEASE}, built with {features:?}");
        let baseline = describe(&release, features, scratch.path().join("baseline.json"))?;
        let current = describe(root(), features, scratch.path().join("current.json"))?;
        process::run(Command::new(&checker).args([baseline, current]))?;
    }
    Ok(())
}

/// Writes rustdoc's JSON for the crate in `folder`.
fn describe(folder: &Path, features: &[&str], file: PathBuf) -> Result<PathBuf> {
    let target = root().join("target/outside");
    let mut rustdoc = cargo("rustdoc");
    // The JSON output is unstable, and this variable opens it to a stable toolchain.
    rustdoc.current_dir(folder).env("CARGO_TARGET_DIR", &target).env("RUSTC_BOOTSTRAP", "tensor8");
    rustdoc.args(["--quiet", "--locked", "--lib"]).args(features).args(["--", "-Zunstable-options"]);
    rustdoc.args(["--output-format=json"]);
    // Cargo would take a file that the other version left for this one's.
    let written = target.join("doc/tensor8.json");
    process::run(rustdoc.arg("--cap-lints=allow"))?;
    fs::copy(&written, &file).and_then(|_| fs::remove_file(&written))?;
    Ok(file)
}
