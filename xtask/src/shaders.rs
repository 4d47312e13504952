//! `cargo xtask shaders`: compiles the GLSL, then builds the crate with it and runs `check-shaders`.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};

use crate::{process, tools};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Fail if a committed .spv file is stale, instead of rewriting it
    #[arg(long)]
    check: bool,
    /// Check only enough variants to cover each type, constant and optional file of each kernel
    #[arg(long)]
    quick: bool,
    /// Only compile the GLSL
    #[arg(long, conflicts_with = "dump")]
    compile_only: bool,
    /// Also write each complete WGSL variant to DIR/NAME.wgsl
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// Check only the variants whose name contains this
    #[arg(long, value_name = "PART")]
    only: Option<String>,
}

impl Args {
    /// Checks every variant, and writes no file.
    pub fn checking() -> Self {
        Self { check: true, ..Self::default() }
    }
}

/// The suffix of each module of a kernel, and the macro that selects it.
const FORMS: [(&str, Option<&str>); 2] = [("spv", None), ("uniform.spv", Some("-DPARAMS_IN_UNIFORM_BUFFER"))];

pub fn run(args: &Args) -> Result<()> {
    let path = tools::shader_path()?;
    compile_all(&path, args.check)?;
    if args.compile_only {
        return Ok(());
    }
    let mut check = Command::new(process::build("check-shaders")?);
    check.env("PATH", &path).args(["variants", "--tint"]).arg(tools::tint(&path)?);
    check.args(args.quick.then_some("--quick"));
    check.args(args.dump.iter().flat_map(|folder| [OsStr::new("--dump"), folder.as_os_str()]));
    process::run(check.args(args.only.iter().flat_map(|part| ["--only", part])))
}

fn compile_all(path: &OsStr, check: bool) -> Result<()> {
    let folder = process::root().join("spirv");
    let files = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>>>()?;
    let with_extension = |extension: &'static str| {
        files.iter().filter(move |file| file.extension().is_some_and(|own| own == extension))
    };

    let mut made = Vec::new();
    for source in with_extension("comp") {
        for (suffix, define) in FORMS {
            let (module, target) = (compile(path, source, define)?, source.with_extension(suffix));
            if fs::read(&target).ok().as_ref() != Some(&module) {
                ensure!(!check, "{} is stale; run `cargo xtask shaders` and commit it", target.display());
                fs::write(&target, module)?;
                eprintln!("wrote {}", target.display());
            }
            made.push(target);
        }
    }
    let orphans: Vec<_> = with_extension("spv").filter(|module| !made.contains(module)).collect();
    ensure!(orphans.is_empty(), "no GLSL compiles to {orphans:?}");
    eprintln!("{} SPIR-V modules match their GLSL", made.len());
    Ok(())
}

fn compile(path: &OsStr, source: &Path, define: Option<&str>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let target = folder.path().join("module.spv");
    let mut glslang = Command::new("glslang");
    glslang.env("PATH", path).args(["-V", "--quiet", "--target-env", "vulkan1.2"]).args(define);
    process::run(glslang.arg(source).arg("-o").arg(&target))
        .with_context(|| format!("cannot compile {}", source.display()))?;

    let mut module = fs::read(target)?;
    // Matrices need full subgroups, which SPIR-V 1.6 guarantees. Asked for 1.6, glslang sizes the workgroup
    // with `LocalSizeId`, whose Vulkan feature wgpu leaves off. What it makes for 1.5 is valid 1.6 as well.
    if source.file_name().is_some_and(|name| name.to_string_lossy().contains("matrix")) {
        module[4..8].copy_from_slice(&0x0001_0600_u32.to_le_bytes());
    }
    Ok(module)
}
