//! `cargo xtask demo`

use std::{ffi::OsString, process::Command};

use anyhow::Result;

use crate::{driver::ensure_adapter_with, process};

#[derive(clap::Args)]
pub struct Args {
    /// Photos and options for examples/classify [default: the sample cat]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    classify: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    eprintln!("Building the classifier, which takes a few minutes the first time.");
    let build = |name: &str| {
        let mut cargo = process::cargo("build");
        cargo.args([
            "--profile",
            "demo",
            "--package",
            "tensor8",
            "--package",
            "xtask",
            "--no-default-features",
        ]);
        cargo.args(["--features", "xtask/gpu", "--example", "classify", "--bin", "adapter"]);
        process::executable(&mut cargo, name)
    };
    ensure_adapter_with(&build("adapter")?)?;
    let mut classify = Command::new(build("classify")?);
    if args.classify.is_empty() {
        classify.current_dir(process::root()).arg("examples/classify/samples/chelsea.png");
    }
    process::run(classify.args(&args.classify))
}
