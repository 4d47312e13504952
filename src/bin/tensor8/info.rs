//! `tensor8 info`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tensor8::{
    Device,
    onnx::{Dim, Port, Summary},
};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let summary = args.model.as_ref().map(Summary::read).transpose()?;
    if args.json {
        return Ok(writeln!(out, "{:#}", to_json(summary.as_ref()))?);
    }
    let adapters = Device::adapters().into_iter().map(|adapter| {
        let units = if adapter.has_matrix_units { " with matrix units" } else { "" };
        format!("{} ({}, {}): {} path{units}", adapter.name, adapter.backend, adapter.driver, adapter.path)
    });
    section(out, "adapters", adapters)?;
    if let Some(Summary { inputs, outputs, unsupported, .. }) = summary {
        section(out, "inputs", inputs)?;
        section(out, "outputs", outputs)?;
        let verdict = match unsupported.len() {
            0 => "tensor8 supports every operator, attribute and type of this model".to_owned(),
            count => format!("this model will not run: tensor8 lacks the {count} listed as unsupported"),
        };
        section(out, "unsupported", unsupported)?;
        section(out, "verdict", [verdict])?;
    }
    Ok(())
}

fn to_json(summary: Option<&Summary>) -> Value {
    let adapters = Device::adapters().into_iter().map(|adapter| {
        json!({
            "name": adapter.name,
            "backend": adapter.backend,
            "driver": adapter.driver,
            "path": adapter.path.to_string(),
            "matrix_units": adapter.has_matrix_units,
        })
    });
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Symbolic(name) if !name.is_empty() => json!(name),
        _ => Value::Null,
    };
    let port = |port: &Port| {
        let shape = port.shape.as_ref().map(|dims| Vec::from_iter(dims.iter().map(dim)));
        json!({ "name": port.name, "type": port.element_type.to_string(), "shape": shape })
    };
    let model = summary.map(|summary| {
        json!({
            "supported": summary.unsupported.is_empty(),
            "unsupported": summary.unsupported,
            "inputs": Vec::from_iter(summary.inputs.iter().map(port)),
            "outputs": Vec::from_iter(summary.outputs.iter().map(port)),
        })
    });
    json!({ "adapters": Vec::from_iter(adapters), "model": model })
}

fn section(out: &mut impl Write, title: &str, lines: impl IntoIterator<Item: ToString>) -> Result<()> {
    let lines: Vec<String> = lines.into_iter().map(|line| line.to_string()).collect();
    Ok(writeln!(
        out,
        "{title}:\n  {}",
        if lines.is_empty() { "none".to_owned() } else { lines.join("\n  ") }
    )?)
}
