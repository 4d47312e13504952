//! Type-checks the library for other targets. Nothing is linked or run.

use anyhow::Result;

use crate::{process, tools};

const TARGETS: [&str; 4] =
    ["aarch64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-linux-android", "wasm32-unknown-unknown"];
/// All but `cli`, which has a dependency that needs each target's C compiler.
const FEATURES: &str = "onnx,gguf,ort,ndarray,image";

pub fn check() -> Result<String> {
    let mut cargo = process::cargo("check");
    cargo.env("RUSTC", tools::conda(tools::CROSS_RUST)?.join("bin/rustc"));
    cargo.arg("--target-dir").arg(process::root().join(tools::CROSS_TARGET_FOLDER));
    cargo.args(["--locked", "--package", "tensor8", "--lib", "--features", FEATURES]);
    process::run(cargo.args(TARGETS.iter().flat_map(|target| ["--target", target])))?;
    Ok(TARGETS.join(", "))
}
