//! `cargo xtask demo`

use std::{ffi::OsString, process::Command};

use anyhow::Result;

use crate::{driver::ensure_adapter, process};

#[derive(clap::Args)]
pub struct Args {
    /// Photos and options for examples/classify [default: the sample cat]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    classify: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure_adapter()?;
    let mut classify = Command::new(process::build("classify")?);
    if args.classify.is_empty() {
        classify.current_dir(process::root()).arg("examples/classify/samples/chelsea.png");
    }
    process::run(classify.args(&args.classify))
}
