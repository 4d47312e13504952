//! `cargo xtask bench`

use std::{ffi::OsString, process::Command};

use anyhow::Result;

use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// Passed on to the `bench` binary, whose `--help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut build = process::cargo("build");
    build.args(["--release", "--package", "xtask", "--features", "bench", "--bin", "bench"]);
    let bench = process::executable(&mut build, "bench")?;
    eprintln!("{} runs by itself on any machine like this one", bench.display());
    process::run(Command::new(bench).args(&args.arguments))
}
