//! `tensor8 run`

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use tempfile::TempPath;
use tensor8::{
    Device, Specialization,
    onnx::{Model, Port},
};

use crate::{
    arrays::{self, Source},
    compare::Tolerance,
    npy::Array,
};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: PathBuf,
    /// An input of the model and its NumPy file, NAME=LITERAL as in ids=[[1,2]], or a FILE.npz of inputs
    #[arg(short, long, value_name = "NAME=FILE.npy", num_args = 1.., value_parser = Source::parse)]
    input: Vec<Source>,
    /// Where the outputs go, in the model's order and types. It is created if need be
    #[arg(short, long, value_name = "DIR", required_unless_present = "expect")]
    output_dir: Option<PathBuf>,
    /// Name each file after its output, in place of output_N
    #[arg(long, requires = "output_dir")]
    named: bool,
    /// References for outputs, in the forms of --input. The command fails if one does not match
    #[arg(short, long, value_name = "NAME=FILE.npy", num_args = 1.., value_parser = Source::parse)]
    expect: Vec<Source>,
    #[command(flatten)]
    tolerance: Tolerance,
    /// The most iterations that the model's Loop nodes may make together [default: 100000]
    #[arg(long, value_name = "N")]
    loop_limit: Option<u64>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    // Specialized pipelines would arrive too late for a single run, and compiling them takes time and memory.
    let device = Device::builder().specialization(Specialization::Never).open()?;
    let model = args.loop_limit.into_iter().fold(Model::load(&device, &args.model)?, Model::loop_limit);
    let inputs = arrays::upload(&args.input, &device, &model)?;
    let (ports, mut references) = (model.outputs(), Vec::new());
    for source in &args.expect {
        source.read(ports, "output", |name, array| {
            let known =
                || format!("the model gives {:?}", Vec::from_iter(ports.iter().map(|port| &port.name)));
            references.push((ports.iter().position(|port| port.name == name).with_context(known)?, array));
            Ok(())
        })?;
    }
    ensure!(args.expect.is_empty() || !references.is_empty(), "--expect names no array");
    let names = file_names(ports, args.named)?;

    let outputs = model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    let reads =
        outputs.iter().zip(ports).map(|(tensor, port)| Array::start_download(tensor, port.element_type));
    let reads = reads.collect::<Result<Vec<_>>>()?;
    if let Some(folder) = &args.output_dir {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let (mut report, mut staged, mut mismatches) = (String::new(), Vec::new(), Vec::new());
    for (index, wait) in reads.into_iter().enumerate() {
        let (array, name) = (wait()?, ports[index].name.escape_debug());
        if let Some(folder) = &args.output_dir {
            let file = folder.join(&names[index]);
            report += &format!("{}: {name} {} {:?}\n", file.display(), array.ty(), array.shape);
            staged.push((
                stage(&array, folder).with_context(|| format!("cannot write {}", file.display()))?,
                file,
            ));
        }
        for (_, reference) in references.iter().filter(|(output, _)| *output == index) {
            let (matches, difference) = args.tolerance.compare(&array, reference);
            report += &format!("{name} {}: {difference}\n", if matches { "matches" } else { "DIFFERS" });
            mismatches.extend((!matches).then_some(&ports[index].name));
        }
    }
    publish(staged)?;
    // A mismatch decides the exit status even if nothing reads the report.
    let written = out.write_all(report.as_bytes());
    ensure!(mismatches.is_empty(), "outputs {mismatches:?} do not match their references");
    Ok(written?)
}

/// The file of each output. In a model's own names, whatever is not a letter, a digit, `-` or `.` becomes `_`.
fn file_names(ports: &[Port], named: bool) -> Result<Vec<String>> {
    let name = |(index, port): (usize, &Port)| match named {
        true => port.name.replace(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '.'), "_") + ".npy",
        false => format!("output_{index}.npy"),
    };
    let (names, mut seen) = (Vec::from_iter(ports.iter().enumerate().map(name)), HashMap::new());
    for (name, port) in names.iter().zip(ports) {
        // Some file systems ignore case.
        if let Some(other) = seen.insert(name.to_lowercase(), &port.name) {
            bail!("outputs {other:?} and {:?} would both be written to {name}; leave out --named", port.name);
        }
    }
    Ok(names)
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
