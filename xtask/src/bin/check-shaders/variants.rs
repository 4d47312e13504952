//! Runs the static checks on every shader variant.

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use rayon::prelude::*;
use tensor8::internals::{Shader, Source, shaders};

use crate::{cover, planted, planted_portability, spirv, tint, translate, wgsl};

/// Failures that are printed in full. One fault usually shows in many variants.
const SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The folder whose node_modules has the `webgpu` package
    #[arg(long)]
    tint: PathBuf,
    #[arg(long)]
    dump: Option<PathBuf>,
    #[arg(long, default_value = "")]
    only: String,
    #[arg(long)]
    quick: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let all = shaders()?;
    let mut shaders = if args.quick { cover::sample(&all, usize::MAX) } else { Vec::from_iter(&all) };
    shaders.retain(|shader| shader.name.contains(&args.only));
    ensure!(!shaders.is_empty(), "no variant's name contains {:?}", args.only);
    let texts: Vec<(&str, &str)> = shaders.iter().copied().filter_map(wgsl_text).collect();
    if let Some(folder) = &args.dump {
        let write = |&(name, text): &(&str, &str)| fs::write(folder.join(format!("{name}.wgsl")), text);
        let written = fs::create_dir_all(folder).and_then(|()| texts.iter().try_for_each(write));
        written.with_context(|| format!("cannot write to {}", folder.display()))?;
    }

    planted::check(&args.tint)?;
    planted_portability::check()?;

    let check = |shader: &Shader| {
        let checked = match &shader.source {
            Source::Wgsl(text) => wgsl::check(shader, text),
            Source::Spirv(words) => spirv::check(shader, words),
        };
        checked.err().map(|error| (shader.name.clone(), format!("{error:#}")))
    };
    let for_tint =
        Vec::from_iter(texts.iter().copied().filter(|(_, text)| !translate::uses_matrix_units(text)));
    let (from_tint, mut failures): (_, Vec<_>) = rayon::join(
        || tint::errors(&args.tint, &for_tint),
        || shaders.par_iter().copied().filter_map(check).collect(),
    );
    failures.extend(from_tint?);
    for (name, error) in failures.iter().take(SHOWN) {
        eprintln!("\n{name}: {error}");
    }
    ensure!(failures.is_empty(), "{} check(s) failed", failures.len());
    eprintln!(
        "{} WGSL and {} SPIR-V variants are valid and portable, keep to their limits, match their parameter blocks, \
         and reach every barrier in uniform control flow",
        texts.len(),
        shaders.len() - texts.len()
    );
    Ok(())
}

pub fn wgsl_text(shader: &Shader) -> Option<(&str, &str)> {
    match &shader.source {
        Source::Wgsl(text) => Some((&shader.name, text)),
        Source::Spirv(_) => None,
    }
}
