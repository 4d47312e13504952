//! Runs the test suite on SwiftShader, a Vulkan driver that shares no code with Mesa.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use super::debian::{self, Dependencies};
use crate::process;

pub fn check(harness: &[OsString]) -> Result<String> {
    let chromium = debian::unpacked(debian::HOST, &["chromium-common"], Dependencies::None)?;
    let driver = chromium.join("usr/lib/chromium/vk_swiftshader_icd.json");
    let test = || {
        let mut test = process::cargo("test");
        test.args(process::EVERYTHING).args(["--test", "gpu", "--"]).args(harness);
        test.env("WGPU_BACKEND", "vulkan").env("WGPU_ADAPTER_NAME", "SwiftShader");
        test.env("VK_DRIVER_FILES", &driver).env("VK_ICD_FILENAMES", &driver);
        test.env("TENSOR8_TEST_REQUIRE", "wgsl,native");
        test
    };
    // The harness succeeds when its filters match nothing.
    let count =
        process::output(test().arg("--list"))?.lines().filter(|line| line.ends_with(": test")).count();
    ensure!(count > 0, "no test matches {harness:?}");
    process::run(&mut test())?;
    Ok(format!("{count} tests"))
}
