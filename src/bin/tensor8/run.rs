//! `tensor8 run`

use std::{io::Write, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use tensor8::{Device, onnx::Model};

use crate::npy::Array;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: PathBuf,
    /// An input of the model, and the NumPy file that holds it
    #[arg(short, long, value_name = "NAME=FILE.npy", num_args = 1.., value_parser = crate::pair::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
    /// Where the outputs go, in the model's order and types. It is created if need be
    #[arg(short, long, value_name = "DIR")]
    output_dir: PathBuf,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let device = Device::new()?;
    let model = Model::load(&device, &args.model)?;
    let mut inputs = Vec::new();
    for (name, file) in &args.input {
        // A name that the model lacks is left for the model to refuse.
        let port = model.inputs().iter().find(|port| port.name == *name);
        let array = Array::read(file).with_context(|| {
            format!(
                "cannot read {} for input {}",
                file.display(),
                port.map_or(name.clone(), ToString::to_string)
            )
        })?;
        if let Some(port) = port {
            ensure!(
                array.ty == port.element_type,
                "{} holds {} {:?}, but the model expects input {port}",
                file.display(),
                array.ty,
                array.shape
            );
        }
        inputs.push((name, array.upload(&device).with_context(|| format!("cannot use {}", file.display()))?));
    }

    let outputs = model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    std::fs::create_dir_all(&args.output_dir)
        .with_context(|| format!("cannot create {}", args.output_dir.display()))?;
    let mut report = String::new();
    for (index, (port, tensor)) in model.outputs().iter().zip(outputs.iter()).enumerate() {
        let file = args.output_dir.join(format!("output_{index}.npy"));
        Array::download(tensor, port.element_type)?
            .write(&file)
            .with_context(|| format!("cannot write {}", file.display()))?;
        report += &format!(
            "{}: {} {} {:?}\n",
            file.display(),
            port.name.escape_debug(),
            port.element_type,
            tensor.shape()
        );
    }
    Ok(out.write_all(report.as_bytes())?)
}
