//! Programs and data that the commands need beyond Rust. They are installed once, in the user's cache.

use std::{
    hash::{DefaultHasher, Hasher as _},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use crate::process::run;

/// The committed SPIR-V is what exactly this glslang makes. Debian's predates cooperative matrices.
pub const COMPILERS: &[&str] = &["glslang=16.6.0", "spirv-tools=2026.4"];
/// Has int8 matrices, of 8x8x8.
pub const MESA: &[&str] = &["mesa-lavapipe=26.2.3"];
pub const LLAMA_CPP: &[&str] = &["llama.cpp=9222"];
pub const VALIDATION_LAYER: &[&str] = &["vulkan-validation-layers=1.4.341.0"];
/// A Rust with the standard libraries of other platforms, which leaves the user's own toolchain as it is.
pub const CROSS_RUST: &[&str] = &[
    "rust=1.93.1",
    "rust-src",
    "rust-std-aarch64-apple-darwin",
    "rust-std-aarch64-linux-android",
    "rust-std-wasm32-unknown-unknown",
    "rust-std-x86_64-pc-windows-msvc",
];
/// Where that Rust builds. In a shared folder the two compilers would keep replacing each other's build scripts.
pub const CROSS_TARGET_FOLDER: &str = "target/platforms";
const NODE: &[&str] = &["nodejs"];
/// Dawn's bindings, which carry Tint.
const WEBGPU: &str = "webgpu@0.6.2";

/// The prefix that holds these packages.
pub fn conda(packages: &[&str]) -> Result<PathBuf> {
    installed(&packages.join("+"), |prefix| {
        let manager = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok());
        let manager = manager.context("this takes micromamba, mamba or conda on the PATH")?;
        let mut command = Command::new(manager);
        command.args([
            "create",
            "--quiet",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        run(command.arg(prefix).args(packages).stdout(std::io::stderr()))
    })
}

/// A `PATH` that has the shader compilers first, and Node.js.
pub fn shader_path() -> Result<std::ffi::OsString> {
    node_path(vec![conda(COMPILERS)?])
}

/// A `PATH` that has the programs of these conda prefixes first, and Node.js.
pub fn node_path(mut prefixes: Vec<PathBuf>) -> Result<std::ffi::OsString> {
    if which::which("npm").is_err() {
        prefixes.push(conda(NODE)?);
    }
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        prefixes.into_iter().flat_map(|prefix| [prefix.join("bin"), prefix.join("Library/bin"), prefix]);
    Ok(std::env::join_paths(folders.chain(std::env::split_paths(&inherited)))?)
}

/// The folder whose `node_modules` has Tint.
pub fn tint(path: &std::ffi::OsStr) -> Result<PathBuf> {
    installed(WEBGPU, |folder| {
        let mut npm = Command::new(which::which_in("npm", Some(path), ".")?);
        run(npm.env("PATH", path).args(["install", "--silent", "--prefix"]).arg(folder).arg(WEBGPU))
    })
}

/// The interpreter of a virtual environment that has `xtask/onnx/requirements.txt`.
pub fn python() -> Result<PathBuf> {
    python_with("xtask/onnx/requirements.txt")
}

/// As [`python`], for another list of packages.
pub fn python_with(requirements: &str) -> Result<PathBuf> {
    let requirements = crate::process::root().join(requirements);
    let interpreter =
        |folder: &Path| folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let folder = installed(&format!("python-{}", fingerprint(&[&requirements])?), |folder| {
        run(Command::new(
            which::which("python3")
                .or_else(|_| which::which("python"))
                .context("this takes Python 3.11 or later")?,
        )
        .args(["-m", "venv"])
        .arg(folder))?;
        run(Command::new(interpreter(folder))
            .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"])
            .arg(&requirements))
    })?;
    Ok(interpreter(&folder))
}

/// Changes when any of the files does.
pub fn fingerprint(files: &[&Path]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    files.iter().try_for_each(|file| std::fs::read(file).map(|bytes| hasher.write(&bytes)))?;
    Ok(format!("{:016x}", hasher.finish()))
}

/// A folder of its own for `what`, which counts as installed only once `install` has finished.
pub fn installed(what: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("this system has no cache folder")?;
    let folder = cache.join("tensor8").join("tools").join(what.replace(['=', '@'], "-"));
    let finished = folder.join(".installed");
    if !finished.exists() {
        eprintln!("Installing {what} in {}", folder.display());
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        install(&folder).with_context(|| format!("cannot install {what}"))?;
        std::fs::write(finished, "")?;
    }
    Ok(folder)
}
