//! Writes a sample of the WGSL variants in another platform's language, for `cargo xtask platforms` to compile.

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result};
use naga::back::hlsl::ShaderModel;
use tensor8::internals::shaders;

use crate::{cover::sample, planted_portability, translate, variants::wgsl_text};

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
    let given =
        shaders.iter().filter(|shader| wgsl_text(shader).is_some_and(|(_, text)| language.is_given(text)));
    let extension = format!("{language:?}").to_lowercase();
    for (name, text) in sample(given, if quick { 1 } else { usize::MAX }).into_iter().filter_map(wgsl_text) {
        let source = language.translate(text).with_context(|| format!("cannot translate {name}"))?;
        fs::write(folder.join(format!("{name}.{extension}")), source)?;
    }
    Ok(fs::write(folder.join(format!("planted.{extension}")), language.planted()?)?)
}
