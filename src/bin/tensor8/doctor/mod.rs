//! `tensor8 doctor`: checks each adapter and path against the CPU, and prints a report for a bug tracker.
//!
//! Each device is examined in a child process, so that a driver that crashes ends only its own section. That is also
//! the way to choose among backends that list the same adapter, since `WGPU_BACKEND` is read from the environment.

mod cases;
mod compare;
mod data;
mod layers;
mod timing;
mod transformers;

use std::{
    env,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};
use tensor8::{Adapter, Device, ShaderPath, Specialization};

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the timings
    #[arg(long)]
    no_timing: bool,
    /// Examine this path of the default adapter, as a child process does
    #[arg(long, hide = true)]
    child: Option<ShaderPath>,
    /// Use the generic pipelines there, which run until the specialized ones are compiled
    #[arg(long, hide = true, requires = "child")]
    generic: bool,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    if let Some(path) = args.child {
        return examine(args, path, out);
    }
    writeln!(out, "tensor8 {} on {} {}", env!("CARGO_PKG_VERSION"), env::consts::OS, env::consts::ARCH)?;
    let setting = |name: &str| {
        env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let cap = setting("TENSOR8_PATH")
        .map_or(Ok(ShaderPath::Native), |name| name.parse())
        .context("TENSOR8_PATH")?;
    let wanted = setting("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    let mut adapters = Device::adapters();
    adapters.retain(|adapter| adapter.name.to_lowercase().contains(&wanted));
    // Identical cards cannot be opened separately.
    adapters.dedup_by(|a, b| (&a.name, a.backend) == (&b.name, b.backend));
    ensure!(
        !adapters.is_empty(),
        "found no adapter; check the GPU's driver, WGPU_BACKEND and WGPU_ADAPTER_NAME"
    );

    let mut failed = 0;
    for adapter in &adapters {
        let best = adapter.path.min(cap);
        let paths = [ShaderPath::Portable, ShaderPath::Wgsl, ShaderPath::Native]
            .into_iter()
            .filter(|&path| path <= best);
        for (path, generic) in paths.map(|path| (path, false)).chain([(best, true)]) {
            let pipelines = if generic { "generic" } else { "specialized" };
            writeln!(
                out,
                "\n{} ({}, {}): {path} path, {pipelines} pipelines",
                adapter.name, adapter.backend, adapter.driver
            )?;
            out.flush()?;
            let status = child(adapter, path, generic, args.no_timing)?
                .status()
                .context("cannot start a child process")?;
            if !status.success() {
                writeln!(out, "  FAILED with {status}")?;
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} section(s) of the report failed");
    Ok(writeln!(out, "\nEvery result is right.")?)
}

fn child(adapter: &Adapter, path: ShaderPath, generic: bool, no_timing: bool) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["doctor", "--child", &path.to_string()]).args(generic.then_some("--generic"));
    command.args((generic || no_timing).then_some("--no-timing")).stdin(Stdio::null());
    command.env("WGPU_BACKEND", adapter.backend).env("WGPU_ADAPTER_NAME", &adapter.name);
    Ok(command)
}

fn examine(args: &Args, path: ShaderPath, out: &mut impl Write) -> Result<()> {
    let specialization = if args.generic { Specialization::Never } else { Specialization::UpFront };
    // With a cache, the device would reuse the verdicts of earlier self-tests.
    let device =
        Device::builder().max_path(path).specialization(specialization).autotune(false).no_cache().open()?;
    ensure!(device.path() == path, "the device opened on the {} path", device.path());

    let mut wrong = 0;
    for (name, case) in cases::ALL {
        let verdict = case(&device).and_then(|outcome| Ok((pollster::block_on(outcome.fault())?, outcome)));
        let (word, detail) = match &verdict {
            Ok((None, outcome)) => ("ok", outcome.kernel().split(' ').next().unwrap_or_default().to_owned()),
            Ok((Some(fault), outcome)) => ("WRONG", format!("{fault}; {}", outcome.kernel())),
            Err(error) => ("ERROR", error.to_string()),
        };
        writeln!(out, "  {word:<5} {name:<28} {detail}")?;
        wrong += usize::from(word != "ok");
    }
    ensure!(wrong == 0, "{wrong} of {} checks failed", cases::ALL.len());
    if !args.no_timing {
        timing::report(&device, out)?;
    }
    Ok(())
}
