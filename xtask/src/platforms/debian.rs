//! Unpacks Debian packages into the tools folder. Nothing is installed on the system, so it needs no root.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};

use crate::{process, tools};

/// The release that this system must be, since most of the packages link to its libraries.
pub const HOST: &str = "bookworm";
/// Where a package keeps its shared libraries.
pub const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Which of the packages' dependencies to unpack with them.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependencies {
    None,
    /// Those that this system lacks.
    Missing,
    /// Enough for a root file system.
    All,
}

/// The folder that holds the files of these packages.
pub fn unpacked(suite: &str, packages: &[&str], dependencies: Dependencies) -> Result<PathBuf> {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    ensure!(
        cfg!(target_arch = "x86_64") && release.contains(&format!("VERSION_CODENAME={HOST}")),
        "this takes x86-64 Debian {HOST}"
    );
    tools::installed(&format!("{suite}-{}", packages.join("+")), |folder| {
        let state = tempfile::tempdir()?;
        let archives = download(state.path(), suite, packages, dependencies)?;
        fs::create_dir_all(folder)?;
        for entry in fs::read_dir(archives)? {
            let archive = entry?.path();
            if archive.extension().is_some_and(|extension| extension == "deb") {
                process::run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(folder))?;
            }
        }
        Ok(())
    })
}

/// Runs apt with all of its state in `state`, and returns the folder of the archives.
fn download(state: &Path, suite: &str, packages: &[&str], dependencies: Dependencies) -> Result<PathBuf> {
    for folder in ["lists/partial", "archives/partial", "sources.list.d"] {
        fs::create_dir_all(state.join(folder))?;
    }
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    fs::write(state.join("sources.list"), format!("deb [signed-by={keyring}] {} {suite} main\n", mirror()?))?;
    let installed =
        if dependencies == Dependencies::All { Vec::new() } else { fs::read("/var/lib/dpkg/status")? };
    fs::write(state.join("status"), installed)?;

    let apt = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.current_dir(state.join("archives")).stdout(std::io::stderr());
        command.args(["-qq", "-oDebug::NoLocking=true", "-oAPT::Sandbox::User=root"]);
        for (option, path) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "sources.list.d"),
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("Cache", ""),
            ("Cache::Archives", "archives"),
        ] {
            command.arg(format!("-oDir::{option}={}", state.join(path).display()));
        }
        command.args(arguments);
        command
    };
    process::run(&mut apt(&["update", "--error-on=any"]))?;
    let fetch: &[&str] = match dependencies {
        Dependencies::None => &["download"],
        _ => &["install", "--download-only", "--reinstall", "--no-install-recommends"],
    };
    process::run(apt(fetch).args(packages))?;
    Ok(state.join("archives"))
}

/// The mirror that this system uses.
fn mirror() -> Result<String> {
    let query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let sources = process::output(Command::new("apt-get").args(query))?;
    let mirror = sources.lines().find(|address| address.ends_with("/debian/"));
    mirror.map(str::to_owned).context("apt has no Debian mirror among its sources")
}
