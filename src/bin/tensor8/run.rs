//! `tensor8 run`

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use tempfile::TempPath;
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
                array.ty() == port.element_type,
                "{} holds {} {:?}, but the model expects input {port}",
                file.display(),
                array.ty(),
                array.shape
            );
        }
        inputs.push((
            name,
            array.upload(&device, &model, name).with_context(|| format!("cannot use {}", file.display()))?,
        ));
    }

    let outputs = model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    std::fs::create_dir_all(&args.output_dir)
        .with_context(|| format!("cannot create {}", args.output_dir.display()))?;
    let (mut report, mut staged) = (String::new(), Vec::new());
    for (index, (port, tensor)) in model.outputs().iter().zip(outputs.iter()).enumerate() {
        let file = args.output_dir.join(format!("output_{index}.npy"));
        report += &format!(
            "{}: {} {} {:?}\n",
            file.display(),
            port.name.escape_debug(),
            port.element_type,
            tensor.shape()
        );
        let temporary = stage(&Array::download(tensor, port.element_type)?, &args.output_dir);
        staged.push((temporary.with_context(|| format!("cannot write {}", file.display()))?, file));
    }
    publish(staged)?;
    Ok(out.write_all(report.as_bytes())?)
}

/// Writes the array under a temporary name.
fn stage(array: &Array, folder: &Path) -> Result<TempPath> {
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    array.write(&mut file)?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path())
}

/// Gives the files their names. The old ones go first, so that an interruption never leaves the outputs of two runs.
fn publish(staged: Vec<(TempPath, PathBuf)>) -> Result<()> {
    for (_, file) in staged.iter().filter(|(_, file)| file.exists()) {
        std::fs::remove_file(file).with_context(|| format!("cannot replace {}", file.display()))?;
    }
    staged.into_iter().try_for_each(|(temporary, file)| {
        temporary.persist(&file).with_context(|| format!("cannot write {}", file.display()))
    })
}
