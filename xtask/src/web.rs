//! `cargo xtask web`

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use crate::{
    driver::ensure_adapter,
    process::{self, root},
    tools,
};

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1
    #[arg(long, default_value_t = 8008)]
    port: u16,
    /// Only write the site's files to target/web/site
    #[arg(long)]
    no_serve: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let site = build_site()?;
    eprintln!("The site is in {}", site.display());
    if args.no_serve {
        return Ok(());
    }
    process::run(node("node")?.arg("serve.mjs").arg(site).arg(args.port.to_string()))
}

/// A program of Node.js, to run in `examples/web`.
pub fn node(program: &str) -> Result<Command> {
    let path = tools::node_path(Vec::new())?;
    let mut command = Command::new(which::which_in(program, Some(&path), ".")?);
    command.env("PATH", path).current_dir(root().join("examples/web"));
    Ok(command)
}

/// Gathers the page, its WebAssembly, the sample photos and the int8 model in one folder.
pub fn build_site() -> Result<PathBuf> {
    let (site, examples) = (root().join("target/web/site"), root().join("examples"));
    build_module("tensor8-web", "release", &site)?;
    for folder in ["web/page", "classify/samples"] {
        for entry in fs::read_dir(examples.join(folder))? {
            let entry = entry?;
            fs::copy(entry.path(), site.join(entry.file_name()))?;
        }
    }
    fs::copy(examples.join("classify/labels.txt"), site.join("labels.txt"))?;

    ensure_adapter()?;
    let mut classify = Command::new(process::build("classify")?);
    classify.arg("--save").arg(site.join("resnet18-int8.safetensors"));
    process::output(classify.arg("--json").arg(site.join("chelsea.png")))?;
    Ok(site)
}

/// Builds a package of `examples/web`, and writes its WebAssembly and JavaScript to `folder`.
pub fn build_module(package: &str, profile: &str, folder: &Path) -> Result<()> {
    let cargo = |package: &str, target_folder: &str| {
        let mut command = process::cargo("build");
        command.args(["--locked", "--manifest-path", "examples/web/Cargo.toml", "--package", package]);
        command.arg("--target-dir").arg(root().join(target_folder));
        command
    };
    let mut build = cargo(package, tools::CROSS_TARGET_FOLDER);
    build.env("RUSTC", tools::conda(tools::CROSS_RUST)?.join("bin/rustc"));
    build.args(["--target", "wasm32-unknown-unknown", "--profile", profile]);
    let messages = process::output(build.arg("--message-format=json-render-diagnostics"))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let mut files = artifacts.filter_map(|artifact| artifact["filenames"][0].as_str().map(str::to_owned));
    let module = files.find(|file| file.ends_with(".wasm")).context("cargo built no WebAssembly")?;

    let bindgen = process::executable(&mut cargo("bindgen", "target/web"), "bindgen")?;
    process::run(Command::new(bindgen).arg(folder).arg(module))
}
