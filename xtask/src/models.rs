//! `cargo xtask models`

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// Models to time [default: all that `xtask/bench/peers/networks.py` has]
    names: Vec<String>,
    /// Time only the `peer,dtype` pairs that match this regular expression
    #[arg(long, default_value = "")]
    only: String,
    /// The folder for `models.csv` and `profiles.txt`
    #[arg(long, default_value = "target/models")]
    output: PathBuf,
    /// An interpreter that has torch, torchvision, timm, transformers, onnxruntime and onnxruntime-ep-webgpu
    #[arg(long, default_value = "python3")]
    python: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let mut build = process::cargo("build");
    build.args(["--release", "--features", "cli", "--bin", "tensor8"]);
    let binary = process::executable(&mut build, "tensor8")?;
    let mut script = Command::new(&args.python);
    script.arg("-B").arg(process::root().join("xtask/bench/peers/models.py")).arg(binary).arg(&args.output);
    process::run(script.args(&args.names).args(["--only", &args.only]))
}
