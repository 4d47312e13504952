//! Has Microsoft's compilers build naga's HLSL, under Wine.

use std::{fs, path::Path, process::Command};

use anyhow::{Context as _, Result};

use super::{sample::Sample, wine};
use crate::{process, tools};

pub struct Compiler {
    language: &'static str,
    library: &'static str,
    /// A part of its error for the planted fault.
    planted_error: &'static str,
}

pub const FXC: Compiler = Compiler { language: "fxc", library: "d3dcompiler_47.dll", planted_error: "X3511" };
pub const DXC: Compiler =
    Compiler { language: "dxc", library: "dxcompiler.dll", planted_error: "undeclared identifier" };

const PROGRAM: &str = "compile_hlsl.exe";

pub fn check(compiler: &Compiler, quick: bool) -> Result<String> {
    let sample = Sample::export(compiler.language, quick)?;
    let folder = sample.folder.path();
    build_program(folder)?;
    [&FXC, &DXC].into_iter().try_for_each(|compiler| copy_library(compiler, folder))?;
    process::run(wine::command(folder)?.args([PROGRAM, &sample.planted]).args(&sample.shaders))?;
    sample.judge(compiler.planted_error, |name| {
        let verdict = fs::read_to_string(folder.join(format!("{name}.log")))
            .with_context(|| format!("{PROGRAM} gave no verdict on {name}"))?;
        Ok((verdict != "ok").then(|| verdict.replace('\0', "")))
    })
}

/// Dawn ships both compilers for Windows, in the package that also holds Tint.
pub fn copy_library(Compiler { library, .. }: &Compiler, folder: &Path) -> Result<()> {
    let shipped = tools::tint(&tools::shader_path()?)?.join("node_modules/webgpu/dist/win32-x64");
    fs::copy(shipped.join(library), folder.join(library))
        .with_context(|| format!("cannot copy {library}"))?;
    Ok(())
}

/// The program is outside the workspace, so clippy builds it and thereby lints it.
fn build_program(folder: &Path) -> Result<()> {
    let rust = tools::conda(tools::CROSS_RUST)?;
    let mut clippy = Command::new(rust.join("bin/clippy-driver"));
    clippy.arg(process::root().join("xtask/src/platforms/windows/compile_hlsl.rs"));
    clippy.arg("--sysroot").arg(&rust).arg("-o").arg(folder.join(PROGRAM));
    clippy.args(["--edition=2024", "--target=x86_64-pc-windows-msvc", "-O", "-Clto", "-Cpanic=abort"]);
    clippy.args(["-Clinker=rust-lld", "-Clink-args=/entry:start /subsystem:console /nodefaultlib"]);
    process::run(clippy.args(["-Dwarnings", "-Dclippy::undocumented_unsafe_blocks"]))
}
