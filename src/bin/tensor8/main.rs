//! The `tensor8` command. It exits with 1 on a failure, and with 2 on bad usage.

mod arrays;
mod bench;
mod compare;
mod doctor;
mod info;
mod npy;
mod quantize;
mod run;

use std::{
    io::{ErrorKind, Write as _},
    process::ExitCode,
};

use clap::Parser;

/// Runs ONNX models, float or int8, on any GPU
#[derive(Parser)]
#[command(
    name = "tensor8",
    version,
    after_help = "Environment:
  WGPU_ADAPTER_NAME  Use the adapter whose name contains this
  WGPU_BACKEND       Use only vulkan, metal, dx12 or gl
  TENSOR8_PATH       Cap the shaders at portable, wgsl or native
  TENSOR8_CACHE      The folder of the pipeline cache, or off
  TENSOR8_AUTOTUNE   Choose kernels by timing them: on or off"
)]
enum Command {
    /// List the adapters, and say whether a model will load and what it lacks
    Info(info::Args),
    /// Run a model on NumPy files, and write output_0.npy, output_1.npy, ... or compare them with references
    Run(run::Args),
    /// Turn a float model into an int8 or 4-bit one, in standard ONNX
    Quantize(quantize::Args),
    /// Time a model's start-up and latency
    Bench(bench::Args),
    /// Check every adapter against the CPU, and print a report to paste into a bug
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    let out = &mut std::io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Info(args) => info::run(&args, out),
        Command::Run(args) => run::run(&args, out),
        Command::Quantize(args) => quantize::run(&args, out),
        Command::Bench(args) => bench::run(&args, out),
        Command::Doctor(args) => doctor::run(&args, out),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The program that reads stdout has closed it early, as `head` does.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // The message may quote a file, so control characters are replaced.
            let message = format!("{error:#}").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
            // If stderr is closed, the exit status still reports the failure.
            _ = writeln!(std::io::stderr(), "error: {message}");
            ExitCode::FAILURE
        }
    }
}

/// Parses `NAME=VALUE`.
fn pair<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text
        .split_once('=')
        .filter(|(_, value)| !value.is_empty())
        .ok_or("expected a name, = and a value")?;
    Ok((name.to_owned(), value.parse().map_err(|error| format!("{value:?}: {error}"))?))
}
