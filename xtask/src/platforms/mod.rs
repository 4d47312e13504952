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

use std::ffi::OsString;

use anyhow::Result;
use clap::ValueEnum;

use crate::checklist::Selection;

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    selection: Selection<Check>,
    /// Compile one variant of each kernel, and leave the web example out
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
            Self::Types => types::check(),
            Self::Metal => metal::check(args.quick),
            Self::Fxc => hlsl::check(&hlsl::FXC, args.quick),
            Self::Dxc => hlsl::check(&hlsl::DXC, args.quick),
            Self::Radv => radv::check(),
            Self::Swiftshader => swiftshader::check(&args.harness),
            Self::WineVulkan => windows_suite::check("vulkan", "native", &args.harness),
            Self::WineDx12 => windows_suite::check("dx12", "wgsl", &args.harness),
            Self::Browser => browser::check(args.quick),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.selection.run(|check| check.run(args))
}
