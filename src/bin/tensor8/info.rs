//! `tensor8 info`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use tensor8::{Device, onnx::Summary};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: Option<PathBuf>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let summary = args.model.as_ref().map(Summary::read).transpose()?;
    let adapters = Device::adapters().into_iter().map(|adapter| {
        let units = if adapter.has_matrix_units { " with matrix units" } else { "" };
        format!("{} ({}, {}): {} path{units}", adapter.name, adapter.backend, adapter.driver, adapter.path)
    });
    section(out, "adapters", adapters)?;
    if let Some(Summary { inputs, outputs, unsupported, .. }) = summary {
        section(out, "inputs", inputs)?;
        section(out, "outputs", outputs)?;
        section(out, "unsupported", unsupported)?;
    }
    Ok(())
}

fn section(out: &mut impl Write, title: &str, lines: impl IntoIterator<Item: ToString>) -> Result<()> {
    let lines: Vec<String> = lines.into_iter().map(|line| line.to_string()).collect();
    Ok(writeln!(
        out,
        "{title}:\n  {}",
        if lines.is_empty() { "none".to_owned() } else { lines.join("\n  ") }
    )?)
}
