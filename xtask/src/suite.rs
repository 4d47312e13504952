//! Runs the test suite on one driver.

use std::{
    ffi::{OsStr, OsString},
    io::{BufRead as _, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

use crate::{driver::ensure_adapter, process, tools};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Run every kernel variant, ten times the seeds and the largest shapes, and then the other checks that docs/testing.md lists
    #[arg(long)]
    pub full: bool,
    /// Run on conda-forge's lavapipe, which has int8 matrices, and install it if need be
    #[arg(long)]
    mesa_26: bool,
    /// Run on wgpu's OpenGL backend, which has only the portable path
    #[arg(long, conflicts_with_all = ["mesa_26", "validate"])]
    gl: bool,
    /// Run the kernel tests on these paths only, lowest first
    #[arg(long, value_delimiter = ',', value_parser = ["portable", "wgsl", "native"])]
    paths: Vec<String>,
    /// Leave out the examples in the docs
    #[arg(long)]
    no_doc: bool,
    /// Run under the Vulkan validation layer, and fail on any error that it reports
    #[arg(long)]
    validate: bool,
    /// The same, with the layer checking each access of the shaders
    #[arg(long, conflicts_with_all = ["gl", "mesa_26", "validate", "naga_checks"])]
    gpu_assisted: bool,
    /// Keep naga's run-time checks in the WGSL kernels
    #[arg(long)]
    naga_checks: bool,
    /// Fail instead of skipping where the adapter lacks one of these
    #[arg(long, value_delimiter = ',', value_parser = ["wgsl", "native", "matrix"])]
    require: Vec<String>,
    /// Name filters and options for the test harness
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub harness: Vec<OsString>,
}

impl Args {
    pub fn on_mesa_26() -> Self {
        Self { mesa_26: true, no_doc: true, require: vec!["matrix".to_owned()], ..Self::default() }
    }

    pub fn on_gl() -> Self {
        Self { gl: true, no_doc: true, ..Self::default() }
    }
}

/// The tests' devices keep what they compile, which in a full run on lavapipe comes to over 24 GB. So the tests with these
/// names get a process for each list, and all others a last one.
const PARTS: [&[&str]; 2] = [&["conv"], &["differential::", "matmul::", "onnx"]];

pub fn run(args: &Args) -> Result<()> {
    ensure_adapter()?;
    if !args.full || !args.harness.is_empty() {
        return run_with(args, &args.harness);
    }
    let others = Vec::from_iter(PARTS.concat().into_iter().flat_map(|name| ["--skip", name]));
    let outcomes = Vec::from_iter(PARTS.into_iter().chain([&others[..]]).map(|part| run_with(args, part)));
    outcomes.into_iter().collect()
}

fn run_with(args: &Args, harness: &[impl AsRef<OsStr>]) -> Result<()> {
    let mut test = process::cargo("test");
    test.args(process::EVERYTHING).args(args.no_doc.then_some("--tests"));
    test.args(["--no-fail-fast", "--"]).args(harness);
    if args.gl {
        test.env("WGPU_BACKEND", "gl").env("TENSOR8_TEST_PATHS", "portable");
    } else if !args.paths.is_empty() {
        test.env("TENSOR8_TEST_PATHS", args.paths.join(","));
    }
    if args.full {
        test.env("TENSOR8_TEST_FULL", "1");
    }
    if args.naga_checks {
        test.env("TENSOR8_TEST_NAGA_CHECKS", "1");
    }
    if !args.require.is_empty() {
        test.env("TENSOR8_TEST_REQUIRE", args.require.join(","));
    }
    if args.mesa_26 {
        let manifest = format!("share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH);
        let driver = tools::conda(tools::MESA)?.join(manifest);
        test.env("WGPU_BACKEND", "vulkan").env("VK_DRIVER_FILES", &driver).env("VK_ICD_FILENAMES", &driver);
    }
    if args.gpu_assisted {
        test.env("TENSOR8_TEST_UNGUARDED", "1");
        // That pass is for arrays of descriptors, which no shader has.
        test.env("VK_KHRONOS_VALIDATION_GPUAV_POST_PROCESS_DESCRIPTOR_INDEXING", "0");
        // A system's driver may bring in an older one first, and the layer would then not load.
        test.env("LD_PRELOAD", tools::conda(tools::VALIDATION_LAYER)?.join("lib/libstdc++.so.6"));
        validated(test.env("VK_KHRONOS_VALIDATION_GPUAV_ENABLE", "1"))?;
    } else if args.validate {
        validated(test.env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "1"))?;
    } else {
        process::run(&mut test)?;
    }
    Ok(())
}

/// The layer reports on standard output and fails nothing, so this reads along.
fn validated(test: &mut Command) -> Result<()> {
    let prefix = tools::conda(tools::VALIDATION_LAYER)?;
    // The manifest names its library without a folder. Giving it one keeps the prefix's other libraries out of the way.
    let (library, layers) = ("libVkLayer_khronos_validation.so", tempfile::tempdir()?);
    let manifest = std::fs::read_to_string(
        prefix.join("share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"),
    )?;
    std::fs::write(
        layers.path().join("validation.json"),
        manifest.replace(library, &prefix.join("lib").join(library).to_string_lossy()),
    )?;
    test.env("VK_LAYER_PATH", layers.path()).env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    test.env("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,info");

    // naga gives local structs and arrays the layout decorations of buffers, which drivers ignore and which wgpu's
    // own messenger hides. Our SPIR-V is still held to this rule, by spirv-val.
    test.env("VK_KHRONOS_VALIDATION_MESSAGE_ID_FILTER", "VUID-StandaloneSpirv-None-10684");

    let mut child = test.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let (mut instances, mut errors, mut in_notice) = (0, 0, false);
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        instances += usize::from(line.contains("Validation Layer Active"));
        errors += usize::from(line.contains("Validation Error"));
        // Each instance announces itself in a paragraph, which only needs counting.
        in_notice = line.contains("Validation Information")
            || (in_notice && !line.starts_with("test ") && !line.contains("Validation Error"));
        if !in_notice {
            println!("{line}");
        }
    }
    ensure!(child.wait()?.success(), "tests failed");
    ensure!(errors == 0, "the validation layer reported {errors} error(s)");
    ensure!(instances > 0, "the validation layer never loaded");
    eprintln!("The validation layer watched {instances} Vulkan instance(s), and found no error.");
    Ok(())
}
