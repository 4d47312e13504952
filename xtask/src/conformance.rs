//! `cargo xtask conformance`

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{driver::ensure_adapter, process, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Draw more cases, and run every model, Whisper and ResNet-50 too, 20 times once its pipelines have settled
    #[arg(long)]
    full: bool,
    /// Run only the cases whose name contains this
    #[arg(long, value_name = "PART", default_value = "")]
    only: String,
    /// Also run the cases that `xtask/onnx/model_cases.py` has written here
    #[arg(long, value_name = "DIR")]
    cases: Vec<PathBuf>,
    /// Run ruff and mypy on all the scripts first
    #[arg(long)]
    lint: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (python, scripts) = (tools::python()?, process::root().join("xtask/onnx"));
    let python = || {
        let mut command = Command::new(&python);
        command.current_dir(&scripts).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    if args.lint {
        let caches = process::root().join("target/mypy");
        let lint = |tool: &[&str]| {
            process::run(
                python()
                    .current_dir(process::root().join("xtask"))
                    .arg("-m")
                    .args(tool)
                    .env("MYPY_CACHE_DIR", &caches),
            )
        };
        lint(&["ruff", "check", "--no-cache"])?;
        lint(&["ruff", "format", "--no-cache", "--check"])?;
        lint(&["mypy", "onnx", "bench/peers", "decoder", "zoo"])?;
    }

    let sources = "requirements.txt cases.py node_cases.py runtime_cases.py model_cases.py resnet.py \
        dice.py draws.py layer_draws.py packed_draws.py nesting.py drawn_cases.py";
    let sources: Vec<PathBuf> = sources.split(' ').map(|name| scripts.join(name)).collect();
    let version = tools::fingerprint(&Vec::from_iter(sources.iter().map(PathBuf::as_path)))?;
    let generate = |script: &str, flag: Option<&str>| {
        let name = format!("{script}{}-{version}", flag.unwrap_or_default());
        tools::installed(&name, |folder| {
            process::run(python().arg(format!("{script}.py")).arg(folder).args(flag))
        })
    };
    let full = args.full.then_some("--full");
    let nodes =
        vec![generate("node_cases", None)?, generate("drawn_cases", full)?, generate("runtime_cases", None)?];
    let models = generate("model_cases", full)?;

    ensure_adapter()?;
    let runner = process::build("conformance")?;
    let check = |folders: &[PathBuf], repeats: &str| {
        process::run(Command::new(&runner).args(folders).args(["--only", &args.only, "--repeats", repeats]))
    };
    let models = [std::slice::from_ref(&models), &args.cases].concat();
    if !args.only.is_empty() {
        return check(&[nodes, models].concat(), "0");
    }
    check(&nodes, "0").and(check(&models, if args.full { "20" } else { "0" }))?;
    process::run(python().arg("quantizer.py").arg(process::build("tensor8")?).args(full))?;
    let through_ort = |only: &&str| {
        process::run(Command::new(&runner).args(&models).args(["--through-ort", "--only", only]))
    };
    if args.full { &[""][..] } else { &["minilm_f32", "resnet18_qdq"] }.iter().try_for_each(through_ort)
}
