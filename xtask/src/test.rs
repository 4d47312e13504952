//! `cargo xtask test`

use std::process::Command;

use anyhow::Result;

use crate::{checklist::Selection, decoder, ort_library, package, platforms, process, shaders, suite, zoo};

#[derive(clap::Args)]
#[group(id = "test")]
#[command(mut_arg("only", |only| only.requires("full")), mut_arg("skip", |skip| skip.requires("full")))]
pub struct Args {
    #[command(flatten)]
    selection: Selection<Check>,
    #[command(flatten)]
    suite: suite::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Check {
    /// The test suite, with every variant and ten times the seeds
    Suite,
    /// The test suite on conda-forge's lavapipe, which has matrix units
    #[value(name = "mesa-26")]
    Mesa26,
    /// The test suite on OpenGL
    Gl,
    Shaders,
    Decoder,
    Zoo,
    OrtLibrary,
    Package,
    /// The desktop app's test
    Desktop,
    /// The Burn example
    Burn,
    Platforms,
}

pub fn run(Args { selection, suite }: &Args) -> Result<()> {
    if !suite.full || !suite.harness.is_empty() {
        return suite::run(suite);
    }
    selection.run(|check| run_check(check, suite).map(|()| String::new()))
}

fn run_check(check: Check, own: &suite::Args) -> Result<()> {
    match check {
        Check::Suite => suite::run(own),
        Check::Mesa26 => suite::run(&suite::Args::on_mesa_26()),
        Check::Gl => suite::run(&suite::Args::on_gl()),
        Check::Shaders => shaders::run(&shaders::Args::checking()),
        Check::Decoder => decoder::run(),
        Check::Zoo => zoo::run(&zoo::Args { full: true, models: Vec::new() }),
        Check::OrtLibrary => ort_library::run(&ort_library::Args { test: true }),
        Check::Package => package::run(&package::Args { quick: false }),
        Check::Desktop => process::run(&mut example("test", "desktop")),
        Check::Burn => {
            process::run(example("clippy", "burn").args(["--", "--deny", "warnings"]))?;
            process::run(&mut example("run", "burn"))
        }
        Check::Platforms => platforms::run(&platforms::Args::default()),
    }
}

/// Cargo on an example that is a workspace of its own.
fn example(subcommand: &str, name: &str) -> Command {
    let mut cargo = process::cargo(subcommand);
    cargo.args([
        "--locked",
        "--target-dir",
        "target",
        "--manifest-path",
        &format!("examples/{name}/Cargo.toml"),
    ]);
    cargo
}
