//! Has AMD's open compiler build the SPIR-V kernels, on the null device that RADV offers for any chip.

use std::{fs, process::Command};

use anyhow::{Context as _, Result};

use super::debian::{self, Dependencies};
use crate::process;

/// GCN 4, which emulates the packed dot product, then RDNA 2 and RDNA 3.
const FAMILIES: [&str; 3] = ["polaris10", "navi21", "gfx1100"];

pub fn check() -> Result<String> {
    let mesa = debian::unpacked(debian::HOST, &["mesa-vulkan-drivers", "libvulkan1"], Dependencies::Missing)?;
    let libraries = mesa.join(debian::LIBRARIES);
    // The package's own manifest names the system's copy of the driver.
    let manifest = mesa.join("radv.json");
    let driver = serde_json::json!({
        "file_format_version": "1.0.0",
        "ICD": { "library_path": libraries.join("libvulkan_radeon.so"), "api_version": "1.3.0" },
    });
    fs::write(&manifest, driver.to_string())?;

    let program = process::build("check-shaders")?;
    for family in FAMILIES {
        let mut command = Command::new(&program);
        command.env("LD_LIBRARY_PATH", &libraries).env("VK_DRIVER_FILES", &manifest);
        process::run(command.env("RADV_FORCE_FAMILY", family).arg("registers")).context(family)?;
    }
    Ok(format!("no vector register spills on {}", FAMILIES.join(", ")))
}
