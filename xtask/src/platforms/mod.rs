//! `cargo xtask platforms`: checks other platforms from x86-64 Debian 12. `docs/platforms.md` says what each shows.

mod browser;
mod debian;
mod hlsl;
mod metal;
mod radv;
mod sample;
mod swiftshader;
mod types;
mod windows_suite;
mod wine;

use std::{ffi::OsString, time::Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these checks
    #[arg(long, value_delimiter = ',', value_name = "CHECKS")]
    only: Vec<Check>,
    /// Leave out these checks
    #[arg(long, value_delimiter = ',', value_name = "CHECKS")]
    skip: Vec<Check>,
    /// Compile one variant of each kernel, type-check for macOS alone, and leave the web example out
    #[arg(long)]
    quick: bool,
    /// Name filters and options for the test harness
    #[arg(last = true)]
    harness: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Check {
    /// `cargo check` for Windows, macOS, Android and wasm32
    Types,
    /// Metal's syntax, by clang
    Metal,
    /// Microsoft's compiler for Shader Model 5.1, under Wine
    Fxc,
    /// Microsoft's compiler for Shader Model 6, under Wine
    Dxc,
    /// Registers and spills of the SPIR-V kernels on three AMD generations
    Radv,
    /// The test suite on Chromium's Vulkan driver
    Swiftshader,
    /// A Windows build of the test suite under Wine, on Vulkan
    WineVulkan,
    /// The same on DirectX 12
    WineDx12,
    /// Each family of kernels, ONNX models and the web example in headless Chromium
    Browser,
}

impl Check {
    /// Says what passed.
    fn run(self, args: &Args) -> Result<String> {
        match self {
            Self::Types => types::check(args.quick),
            Self::Metal => metal::check(args.quick),
            Self::Fxc => hlsl::check(&hlsl::FXC, args.quick),
            Self::Dxc => hlsl::check(&hlsl::DXC, args.quick),
            Self::Radv => radv::check(),
            Self::Swiftshader => swiftshader::check(&args.harness),
            Self::WineVulkan => windows_suite::check("vulkan", &args.harness),
            Self::WineDx12 => windows_suite::check("dx12", &args.harness),
            Self::Browser => browser::check(args.quick),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (mut summary, mut passed, mut failed) = (Vec::new(), 0, 0);
    for check in Check::value_variants() {
        let name = check.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        if args.skip.contains(check) || !(args.only.is_empty() || args.only.contains(check)) {
            summary.push(format!("{name:<12} SKIPPED"));
            continue;
        }
        eprintln!("::: {name}");
        let start = Instant::now();
        let (count, verdict) = match check.run(args) {
            Ok(what) => (&mut passed, format!("passed: {what}")),
            Err(error) => (&mut failed, format!("FAILED: {error:#}")),
        };
        *count += 1;
        summary.push(format!("{name:<12} {verdict} ({} s)", start.elapsed().as_secs()));
    }
    eprintln!("\n{}", summary.join("\n"));
    ensure!(failed == 0, "{failed} check(s) failed");
    ensure!(passed > 0, "the flags leave no check to run");
    Ok(())
}
