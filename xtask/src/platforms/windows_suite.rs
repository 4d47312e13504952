//! Runs a Windows build of the test suite under Wine. Its Vulkan is lavapipe, and its DirectX 12 is vkd3d on that.

use std::{env, ffi::OsString, fs, path::PathBuf, process::Command};

use anyhow::{Context as _, Result, ensure};

use super::{
    debian::{self, Dependencies},
    hlsl, wine,
};
use crate::{process, tools};

const TARGET: &str = "x86_64-pc-windows-gnu";
const PROGRAM: &str = "suite.exe";

/// The tests as a package of their own, since the examples' dependencies need a C and a C++ compiler for the target.
const MANIFEST: &str = r#"
[package]
name = "windows-suite"
edition = "2024"

[workspace]

[[test]]
name = "gpu"
path = "ROOT/tests/main.rs"

[features]
default = ["gguf", "onnx"]
cli = []
gguf = []
image = []
ndarray = []
onnx = []
ort = []

[dependencies]
approx = "0.7"
bytemuck = "1"
fastrand = "2"
image = { version = "0.25", default-features = false }
log = "0.4"
pollster = "1"
prost = { version = "0.14", default-features = false }
safetensors = "0.8"
serde_json = "1"
tempfile = "3"
tensor8 = { path = "ROOT", features = ["__internals", "gguf"] }
wgpu = { version = "30", default-features = false }

[profile.dev]
debug = false

[profile.dev.package.naga]
opt-level = 1
"#;

/// `backend` is a value of `WGPU_BACKEND`. Compiling shaders takes most of the time, so the kernels run only on `path`.
pub fn check(backend: &str, path: &str, harness: &[OsString]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    fs::copy(build()?, folder.path().join(PROGRAM))?;
    // vkd3d has only Shader Model 5.1, and wgpu would hide its adapter if it found DXC.
    hlsl::copy_library(&hlsl::FXC, folder.path())?;
    let suite = || {
        let mut suite = wine::command(folder.path())?;
        suite
            .arg(PROGRAM)
            .args(harness)
            .env("WGPU_BACKEND", backend)
            .env("TENSOR8_TEST_PATHS", path)
            .env("TENSOR8_TEST_REQUIRE", path);
        anyhow::Ok(suite)
    };
    // The harness succeeds when its filters match nothing.
    let count =
        process::output(suite()?.arg("--list"))?.lines().filter(|line| line.ends_with(": test")).count();
    ensure!(count > 0, "no test matches {harness:?}");
    process::run(&mut suite()?)?;
    Ok(format!("{count} tests"))
}

/// conda-forge has no standard library for this target, so cargo builds one.
fn build() -> Result<PathBuf> {
    let rust = tools::conda(tools::CROSS_RUST)?.join("bin");
    let mingw = debian::unpacked(debian::HOST, &["gcc-mingw-w64-x86-64-win32"], Dependencies::Missing)?
        .join("usr/bin");
    let package = process::root().join(tools::CROSS_TARGET_FOLDER).join("windows-suite");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), MANIFEST.replace("ROOT", &process::root().to_string_lossy()))?;
    fs::copy(process::root().join("Cargo.lock"), package.join("Cargo.lock"))?;

    let inherited = env::var_os("PATH").context("PATH is not set")?;
    let mut cargo = Command::new(rust.join("cargo"));
    cargo
        .current_dir(&package)
        .env("PATH", env::join_paths([rust, mingw].into_iter().chain(env::split_paths(&inherited)))?);
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER", "x86_64-w64-mingw32-gcc-win32");
    process::executable(
        cargo.args(["test", "--no-run", "-Zbuild-std", "--target", TARGET, "--target-dir", "target"]),
        "gpu",
    )
}
