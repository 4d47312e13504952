//! `cargo xtask zoo`

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{driver::ensure_adapter, process, tools};

/// Recipes for small published files, with control flow and recurrent layers among them.
const SAMPLE: [&str; 3] = ["silero", "magika", "aecmos"];

#[derive(clap::Args)]
pub struct Args {
    /// Run all 34 files, and the text models on padded programs too. Exporting some of them installs PyTorch
    #[arg(long)]
    pub full: bool,
    /// Run only these models
    pub models: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let scripts = process::root().join("xtask/zoo");
    let script = |interpreter: PathBuf, name: &str| {
        let mut command = Command::new(interpreter);
        command.arg(scripts.join(name)).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    let mut sources = fs::read_dir(&scripts)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    sources.retain(|path| path.is_file());
    sources.sort();
    let version = tools::fingerprint(&Vec::from_iter(sources.iter().map(PathBuf::as_path)))?;
    let folder =
        tools::installed(&format!("zoo-{}-{version}", if args.full { "all" } else { "sample" }), |folder| {
            let interpreter =
                if args.full { tools::python_with("xtask/zoo/requirements.txt") } else { tools::python() }?;
            process::run(
                script(interpreter, "make.py").arg(folder).args(SAMPLE.iter().filter(|_| !args.full)),
            )
        })?;
    ensure_adapter()?;
    let outcome = process::run(
        script(tools::python()?, "run.py").arg(process::build("tensor8")?).arg(&folder).args(&args.models),
    );
    if args.full && args.models.is_empty() {
        process::run(Command::new(process::build("conformance")?).arg(folder).arg("--padded"))?;
    }
    outcome
}
