//! Runs the tests of `examples/web` in headless Chromium, whose WebGPU is Tint on SwiftShader.

use anyhow::Result;

use super::debian::{self, Dependencies};
use crate::{process, web};

pub fn check(quick: bool) -> Result<String> {
    process::run(web::node("npm")?.args(["ci", "--silent", "--no-audit", "--no-fund"]))?;
    process::run(web::node("npm")?.args(["run", "--silent", "lint"]))?;

    let chromium = debian::unpacked(debian::HOST, &["chromium", "chromium-common"], Dependencies::Missing)?;
    let libraries = chromium.join(debian::LIBRARIES);
    let mut test = web::node("node")?;
    test.env("CHROMIUM", chromium.join("usr/lib/chromium/chromium"));
    test.env("CHROMIUM_LIBRARIES", std::env::join_paths([libraries.join("pulseaudio"), libraries])?);
    test.args(["--test", "--test-concurrency=1", "--test-reporter=spec", "tests/library.mjs"]);

    let checks = process::root().join("target/web/checks");
    web::build_module("tensor8-checks", "dev", &checks)?;
    test.env("CHECKS", checks);
    if !quick {
        test.env("SITE", web::build_site()?)
            .env("CLASSIFY", process::build("classify")?)
            .arg("tests/page.mjs");
    }
    process::run(&mut test)?;
    Ok(if quick { "the library" } else { "the library and the web example" }.to_owned())
}
