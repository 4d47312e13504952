//! Makes sure that there is an adapter, by installing lavapipe where there is none.

use std::{env, path::Path, process::Command};

use anyhow::{Context as _, Result, bail};

use crate::process::{build, output, run};

const PACKAGES: [&str; 2] = ["mesa-vulkan-drivers", "libvulkan1"];
/// With any of these set, a missing adapter is the user's choice, and a new driver would not change it.
const SELECTORS: [&str; 4] = ["WGPU_BACKEND", "WGPU_ADAPTER_NAME", "VK_ICD_FILENAMES", "VK_DRIVER_FILES"];

pub fn ensure_adapter() -> Result<()> {
    ensure_adapter_with(&build("adapter")?)
}

/// `probe` is a build of `bin/adapter.rs`.
pub fn ensure_adapter_with(probe: &Path) -> Result<()> {
    let missing =
        || anyhow::Ok(output(&mut Command::new(probe))?.trim().strip_prefix("none: ").map(str::to_owned));
    let Some(reason) = missing()? else { return Ok(()) };
    if let Some(variable) =
        SELECTORS.iter().find(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
    {
        bail!("{reason}\n{variable} is set, and may be hiding one");
    }

    let family = family();
    if !family.iter().any(|name| name == "debian" || name == "ubuntu") {
        bail!(
            "found no GPU adapter. Install your GPU's driver, or lavapipe, which runs on the CPU:\n\n    {}",
            advice(&family)
        );
    }
    let packages = PACKAGES.join(" ");
    eprintln!("Found no GPU adapter. Installing lavapipe, which runs on the CPU, with apt-get: {packages}");
    install().with_context(|| {
        format!("cannot install lavapipe; as root, run: apt-get update && apt-get install {packages}")
    })?;
    missing()?.map_or(Ok(()), |reason| bail!("lavapipe is installed, but {reason}"))
}

fn install() -> Result<()> {
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    let apt = |subcommand: &str| {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", subcommand])
            .stdout(std::io::stderr());
        command
    };
    // One unreachable source fails an update, and the lists of the others may still do.
    if let Err(error) = run(&mut apt("update")) {
        eprintln!("warning: {error}");
    }
    run(apt("install").args(["--yes", "--no-install-recommends"]).args(PACKAGES))
}

/// The names of this Linux distribution and of those it derives from.
fn family() -> Vec<String> {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let values =
        release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    values.flat_map(|value| value.trim_matches(['"', '\'']).split(' ')).map(str::to_owned).collect()
}

fn advice(family: &[String]) -> &'static str {
    let known = family.iter().find_map(|name| match name.as_str() {
        "fedora" | "rhel" => Some("sudo dnf install mesa-vulkan-drivers vulkan-loader"),
        "arch" => Some("sudo pacman -S vulkan-swrast vulkan-icd-loader"),
        "suse" => Some("sudo zypper install libvulkan_lvp libvulkan1"),
        "alpine" => Some("apk add mesa-vulkan-swrast vulkan-loader"),
        _ => None,
    });
    known.unwrap_or("conda install -c conda-forge mesa-lavapipe libvulkan-loader")
}
