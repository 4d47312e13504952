//! `cargo xtask ort-library`

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{driver::ensure_adapter, package::outside, process, tools};

/// The programs in `ort-library/clients`, each with its dependency. Cargo cannot have two versions of `ort` in one workspace.
const CLIENTS: [(&str, &str); 3] = [
    (
        "rc10",
        r#"ort = { version = "=2.0.0-rc.10", default-features = false, features = ["std", "load-dynamic"] }"#,
    ),
    (
        "newest",
        r#"ort = { version = "=2.0.0-rc.15", default-features = false, features = ["std", "load-dynamic", "api-31"] }"#,
    ),
    (
        "fastembed",
        r#"fastembed = { version = "7.7", default-features = false, features = ["ort-load-dynamic"] }"#,
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Build in the profile of the tests, and run programs on two versions of `ort` and on fastembed against ONNX Runtime's answer
    #[arg(long)]
    pub test: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut build = process::cargo("build");
    if !args.test {
        eprintln!("Building the library, which takes a few minutes the first time.");
        let library = process::library(build.args(["--release", "--package", "tensor8-ort"]), "tensor8_ort")?;
        println!("{}", library.display());
        return Ok(());
    }
    ensure_adapter()?;
    let library = process::library(
        build.args(process::EVERYTHING).args(["--lib", "--example", "classify"]),
        "tensor8_ort",
    )?;
    let script = process::root().join("xtask/onnx/minilm.py");
    let model = tools::installed(&format!("minilm-{}", tools::fingerprint(&[&script])?), |folder| {
        process::run(Command::new(tools::python()?).arg(&script).arg(folder))
    })?;
    let expected = direction(&fs::read_to_string(model.join("expected.json"))?)?;
    for (name, dependency) in CLIENTS {
        let folder = tempfile::tempdir()?;
        let source = process::root().join(format!("ort-library/clients/{name}.rs"));
        let package = format!(
            "[package]\nname = \"client\"\nedition = \"2024\"\n[[bin]]\nname = \"client\"\npath = {source:?}\n"
        );
        fs::write(
            folder.path().join("Cargo.toml"),
            format!("{package}[profile.dev]\ndebug = false\n[dependencies]\n{dependency}\n"),
        )?;
        process::run(outside("clippy", folder.path()).args(["--", "--deny", "warnings"]))?;
        let client = process::executable(&mut outside("build", folder.path()), "client")?;
        let found =
            direction(&process::output(Command::new(client).arg(&model).env("ORT_DYLIB_PATH", &library))?)?;
        let agrees =
            found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3);
        ensure!(agrees, "{name} gives {found:?}, and ONNX Runtime {expected:?}");
        eprintln!("{name} agrees with ONNX Runtime.");
    }
    Ok(())
}

/// A JSON list of numbers, scaled to length 1, since fastembed normalizes its embeddings.
fn direction(list: &str) -> Result<Vec<f64>> {
    let values: Vec<f64> = serde_json::from_str(list)?;
    let length = values.iter().map(|value| value * value).sum::<f64>().sqrt();
    Ok(values.iter().map(|value| value / length).collect())
}
