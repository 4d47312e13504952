//! Runs cargo and other programs.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

/// Selects the same features for every dependency in every command, so that wgpu is built once.
pub const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the repository")
}

pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).arg(subcommand);
    // `cargo run` describes this package in variables that some build scripts watch, and would rebuild for.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Builds a binary of this package, or the example, in the profile of the tests.
pub fn build(name: &str) -> Result<PathBuf> {
    // Any example brings in the dev-dependencies, which add features too.
    let mut command = cargo("build");
    command.args(EVERYTHING).args(["--example", "classify"]);
    if name != "classify" {
        command.args(["--bin", name]);
    }
    executable(&mut command, name)
}

/// Runs a `cargo build`, and returns where it put the program `name`.
pub fn executable(build: &mut Command, name: &str) -> Result<PathBuf> {
    artifact(build, name, "/executable")
}

/// As [`executable`], for a shared library.
pub fn library(build: &mut Command, name: &str) -> Result<PathBuf> {
    artifact(build, name, "/filenames/0")
}

/// `field` is a JSON pointer into cargo's message.
fn artifact(build: &mut Command, name: &str, field: &str) -> Result<PathBuf> {
    let messages = output(build.arg("--message-format=json-render-diagnostics"))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let mut built = artifacts.filter(|artifact| artifact["target"]["name"] == name);
    built
        .find_map(|artifact| artifact.pointer(field)?.as_str().map(PathBuf::from))
        .with_context(|| format!("cargo did not build {name}"))
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} ended with {status}", command.get_program());
    Ok(())
}

/// What a program prints. Its errors go to the terminal.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(output.status.success(), "{:?} ended with {}", command.get_program(), output.status);
    Ok(text)
}
