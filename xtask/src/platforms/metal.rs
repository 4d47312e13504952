//! Has clang parse naga's Metal code as C++, against the stand-in for Metal's library in `metal/`.

use std::process::Command;

use anyhow::{Context as _, Result};

use super::{
    debian::{self, Dependencies},
    sample::Sample,
};
use crate::process;

pub fn check(quick: bool) -> Result<String> {
    let clang = debian::unpacked(debian::HOST, &["clang-14"], Dependencies::Missing)?;
    let sample = Sample::export("metal", quick)?;
    sample.judge("redefinition of", |name| {
        let output = Command::new(clang.join("usr/bin/clang++-14"))
            .env("LD_LIBRARY_PATH", clang.join(debian::LIBRARIES))
            .current_dir(&sample.folder)
            .args(["-x", "c++", "-std=c++17", "-fsyntax-only", "-w", name])
            // Metal has no `double`, so its literals are `float`.
            .args(["-Xclang", "-cl-single-precision-constant", "-I"])
            .arg(process::root().join("xtask/src/platforms/metal"))
            .output()
            .context("cannot start clang")?;
        Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
    })
}
