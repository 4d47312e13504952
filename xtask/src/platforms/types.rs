//! Type-checks the library for other targets. Nothing is linked or run.

use anyhow::Result;

use crate::{process, tools};

const NATIVE: &[&str] = &["aarch64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-linux-android"];
const WEB: &[&str] = &["wasm32-unknown-unknown"];

/// Leaves out `cli`, which has a dependency that needs each target's C compiler. In a browser `ort` has another
/// interface, which the back end does not serve.
pub fn check() -> Result<String> {
    for (targets, features) in [(NATIVE, "onnx,gguf,ndarray,image,ort"), (WEB, "onnx,gguf,ndarray,image")] {
        let mut cargo = process::cargo("check");
        cargo.env("RUSTC", tools::conda(tools::CROSS_RUST)?.join("bin/rustc"));
        cargo.arg("--target-dir").arg(process::root().join(tools::CROSS_TARGET_FOLDER));
        cargo.args(["--locked", "--package", "tensor8", "--lib", "--features", features]);
        process::run(cargo.args(targets.iter().flat_map(|target| ["--target", target])))?;
    }
    Ok([NATIVE, WEB].concat().join(", "))
}
