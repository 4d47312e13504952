//! Writes a sample of the WGSL variants in another platform's language, for `cargo xtask platforms` to compile.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use naga::back::hlsl::ShaderModel;
use tensor8::internals::{Source, shaders};

use crate::{planted_portability, translate};

#[derive(clap::Args)]
pub struct Args {
    language: Language,
    /// Gets NAME.LANGUAGE for each variant, and planted.LANGUAGE, which must not compile
    folder: PathBuf,
    /// Take only one variant of each kernel
    #[arg(long)]
    quick: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Language {
    Metal,
    Fxc,
    Dxc,
}

impl Language {
    fn translate(self, wgsl: &str) -> Result<String> {
        let (module, info) = translate::parse(wgsl, true)?;
        let (module, info) = translate::generic(&module, &info, self != Self::Metal)?;
        match self {
            Self::Metal => translate::to_msl(&module, &info),
            Self::Fxc => translate::to_hlsl(&module, &info, ShaderModel::V5_1),
            Self::Dxc => translate::to_hlsl(&module, &info, ShaderModel::V6_4),
        }
    }

    /// wgpu offers no subgroups with FXC and no matrices on Direct3D, and Metal loads those only from scalars.
    fn is_given(self, wgsl: &str) -> bool {
        match self {
            Self::Metal => !wgsl.contains("alias Cell = vec4"),
            Self::Fxc => !wgsl.contains("@builtin(subgroup_"),
            Self::Dxc => !translate::uses_matrix_units(wgsl),
        }
    }

    fn planted(self) -> Result<String> {
        match self {
            Self::Metal => {
                self.translate(&planted_portability::wgsl(planted_portability::SHARED_DOT_ARGUMENT))
            }
            Self::Fxc => self.translate(&planted_portability::wgsl(planted_portability::LANE_STORE)),
            // No valid WGSL is known to fail in DXC.
            Self::Dxc => Ok("[numthreads(1, 1, 1)] void main() { missing(); }".to_owned()),
        }
    }
}

pub fn run(&Args { language, ref folder, quick }: &Args) -> Result<()> {
    let shaders = shaders()?;
    let mut kernels: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
    for shader in &shaders {
        if let Source::Wgsl(text) = &shader.source
            && language.is_given(text)
        {
            let kernel = shader.name.split('-').next().unwrap_or_default();
            kernels.entry(kernel).or_default().push((&shader.name, text));
        }
    }
    let extension = format!("{language:?}").to_lowercase();
    for variants in kernels.values() {
        for (name, text) in cover(variants).take(if quick { 1 } else { usize::MAX }) {
            let source = language.translate(text).with_context(|| format!("cannot translate {name}"))?;
            fs::write(folder.join(format!("{name}.{extension}")), source)?;
        }
    }
    Ok(fs::write(folder.join(format!("planted.{extension}")), language.planted()?)?)
}

/// A few of a kernel's variants that between them have each of its optional files, each type of each operand and
/// each value of each constant. Those are the parts of a variant's name. This is the greedy set cover.
fn cover<'a>(variants: &[(&'a str, &'a str)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let mut covered = HashSet::new();
    std::iter::from_fn(move || {
        let gain = |name: &str| name.split('-').filter(|part| !covered.contains(part)).count();
        let best = *variants.iter().max_by_key(|(name, _)| gain(name)).filter(|(name, _)| gain(name) > 0)?;
        covered.extend(best.0.split('-'));
        Some(best)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cover_has_every_part_and_no_needless_variant() {
        let variants = ["k-a-x", "k-a-y", "k-b-x", "k-b-y", "k-c-y"].map(|name| (name, ""));
        assert_eq!(
            Vec::from_iter(super::cover(&variants).map(|(name, _)| name)),
            ["k-c-y", "k-b-x", "k-a-y"]
        );
    }
}
