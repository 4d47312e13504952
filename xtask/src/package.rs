//! `cargo xtask package`

use std::{
    collections::BTreeSet,
    env::consts::EXE_SUFFIX,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};

use crate::{
    driver::ensure_adapter,
    process::{self, cargo, output, root},
    tools,
};

const MOST_ADDED_CRATES: usize = 25;
const MOST_QUICKSTART_BYTES: u64 = 10_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only count the dependencies, and lint the archive's library and quickstart
    #[arg(long)]
    pub quick: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (example, scratch) = (readme_example()?, tempfile::tempdir()?);
    count_dependencies()?;
    let unpacked = unpack_archive(scratch.path())?;
    let from_archive = format!("path = {unpacked:?}");
    if args.quick {
        new_crate(
            &scratch.path().join("core"),
            &format!("{from_archive}, default-features = false"),
            &example,
        )?;
        fs::copy(root().join("Cargo.lock"), scratch.path().join("Cargo.lock"))?;
        // As a member the library is linted too, without the hooks that the tests switch on.
        fs::write(
            scratch.path().join("Cargo.toml"),
            "[workspace]\nresolver = \"3\"\nmembers = [\"core\"]\n",
        )?;
        return process::run(outside("clippy", scratch.path()).args([
            "--workspace",
            "--",
            "--deny",
            "warnings",
        ]));
    }

    ensure_adapter()?;
    let url = format!("file://{}", root().display());
    let sources: [(&str, String, [&OsStr; 2]); 2] = [
        ("archive", from_archive, ["--path".as_ref(), unpacked.as_ref()]),
        ("git", format!("git = {url:?}"), ["--git".as_ref(), url.as_ref()]),
    ];
    for (name, dependency, source) in sources {
        let user = new_crate(&scratch.path().join(name), &dependency, &example)?;
        let program = process::executable(outside("build", &user).arg("--release"), "user")?;
        process::run(&mut Command::new(&program))?;
        let bytes = fs::metadata(program)?.len();
        ensure!(bytes < MOST_QUICKSTART_BYTES, "the stripped quickstart has {bytes} bytes");

        let mut install = outside("install", &user);
        install.args(source).args((name == "git").then_some("tensor8"));
        process::run(install.args(["--features", "cli", "--root"]).arg(&user))?;
        let command = user.join(format!("bin/tensor8{EXE_SUFFIX}"));
        process::run(Command::new(&command).arg("info"))?;
        if name == "git" {
            follow_guide(
                &command,
                &new_crate(&scratch.path().join("guide"), &dependency, &rust_block("docs/guide.md")?)?,
            )?;
        }
        eprintln!(
            "From the {name}: the quickstart runs, and has {bytes} bytes; the command installs and runs."
        );
    }
    Ok(())
}

/// The README's Rust, which must be `examples/quickstart.rs`.
fn readme_example() -> Result<String> {
    let example = rust_block("README.md")?;
    ensure!(
        read("examples/quickstart.rs")?.ends_with(&example),
        "examples/quickstart.rs is not the README's example"
    );
    Ok(example)
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(root().join(file))?.replace('\r', ""))
}

/// The first block of a page that is a whole program.
fn rust_block(page: &str) -> Result<String> {
    let text = read(page)?;
    let block = text.split_once("```rust\n").and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.with_context(|| format!("{page} has no example"))?.0.to_owned())
}

/// Runs the guide's own `quantize` line in the crate `user`, and then the guide's program and its test.
fn follow_guide(command: &Path, user: &Path) -> Result<()> {
    process::run(
        Command::new(tools::python()?).arg("-B").arg(root().join("xtask/onnx/guide_files.py")).arg(user),
    )?;
    let guide = read("docs/guide.md")?;
    let line = guide
        .lines()
        .find(|line| line.starts_with("tensor8 quantize"))
        .context("the guide quantizes nothing")?;
    process::run(Command::new(command).args(line.split(' ').skip(1)).current_dir(user))?;
    ["run", "test"].iter().try_for_each(|step| process::run(outside(step, user).arg("--release")))
}

fn count_dependencies() -> Result<()> {
    let mut command = cargo("tree");
    command.args(["--package", "tensor8", "--no-default-features", "--edges", "normal,build"]);
    let listing = output(command.args(["--prefix", "depth", "--no-dedupe"]))?;
    let (mut ours, mut wgpus, mut under_wgpu) = (BTreeSet::new(), BTreeSet::new(), false);
    for line in listing.lines().skip(1) {
        let package = line.trim_start_matches(|c: char| c.is_ascii_digit());
        if line.len() == package.len() + 1 && line.starts_with('1') {
            under_wgpu = package.starts_with("wgpu ");
        }
        if under_wgpu { &mut wgpus } else { &mut ours }.insert(package);
    }
    let added = Vec::from_iter(ours.difference(&wgpus));
    ensure!(added.len() <= MOST_ADDED_CRATES, "the core adds {} crates to wgpu's: {added:?}", added.len());
    eprintln!("The core adds {} crates to the {} of wgpu.", added.len(), wgpus.len());
    Ok(())
}

fn unpack_archive(folder: &Path) -> Result<PathBuf> {
    let mut package = cargo("package");
    process::run(
        package.args(["--package", "tensor8", "--no-verify", "--allow-dirty", "--target-dir"]).arg(folder),
    )?;
    let mut files = fs::read_dir(folder.join("package"))?.flatten().map(|entry| entry.path());
    let archive =
        files.find(|path| path.extension() == Some("crate".as_ref())).context("cargo made no archive")?;
    process::run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(folder))?;
    Ok(folder.join(archive.file_stem().context("the archive has no name")?))
}

fn new_crate(folder: &Path, dependency: &str, main: &str) -> Result<PathBuf> {
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("src/main.rs"), main)?;
    let package = "[package]\nname = \"user\"\nedition = \"2024\"\n";
    fs::write(folder.join("Cargo.toml"), format!("{package}[dependencies]\ntensor8 = {{ {dependency} }}\n"))?;
    Ok(folder.to_owned())
}

/// Cargo in a folder outside the checkout. What it builds is kept for the next time.
pub fn outside(subcommand: &str, folder: &Path) -> Command {
    let mut command = cargo(subcommand);
    command.current_dir(folder).env("CARGO_TARGET_DIR", root().join("target/outside"));
    command.env("CARGO_PROFILE_RELEASE_STRIP", "true");
    command
}
