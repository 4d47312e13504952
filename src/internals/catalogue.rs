//! Every shader that the crate can compile, for the static checks of `cargo xtask shaders`.

use std::collections::HashSet;

use crate::{
    Result,
    gpu::{
        Caps,
        shader::{Code, Place, Variant, spirv::specialize},
        simulated,
    },
    kernel,
};

/// One variant of a kernel, with its parameters pushed or in a uniform buffer.
pub struct Shader {
    /// Unique, and fit to be a file's name.
    pub name: String,
    /// The complete module.
    pub source: Source,
    /// The name and byte offset of each scalar and vector in the Rust side's parameter block.
    pub fields: Vec<(&'static str, u32)>,
    /// The size of that block.
    pub params_bytes: u32,
    /// Whether the block arrives as push constants.
    pub pushed: bool,
    /// The geometry constants that the host sets in a specialized pipeline.
    pub geometry: Vec<String>,
    /// For each binding but that of the parameters, whether the host lets the shader write it.
    pub writable: Vec<bool>,
    /// The most invocations that a workgroup may have on the least device that is given this variant.
    pub max_threads: u32,
    /// The most workgroup memory, likewise.
    pub max_workgroup_bytes: u32,
}

/// The code of a [`Shader`].
pub enum Source {
    /// WGSL as naga takes it: without `enable subgroups;`.
    Wgsl(String),
    /// SPIR-V with the variant's constants set, and its geometry still generic.
    Spirv(Vec<u32>),
}

impl Shader {
    /// SPIR-V with every geometry constant set to `value`.
    pub fn specialized(&self, words: &[u32], value: u32) -> Result<Vec<u32>> {
        let constants: Vec<_> = self.geometry.iter().map(|name| (name.clone(), value)).collect();
        specialize(bytemuck::cast_slice(words), &constants)
    }
}

/// All variants, each with the limits of the least device that runs it.
pub fn shaders() -> Result<Vec<Shader>> {
    let mut seen = HashSet::new();
    let mut shaders = Vec::new();
    for (_, caps) in &simulated::devices() {
        for variant in kernel::variants::all(caps).into_iter().filter(|variant| seen.insert(variant.clone()))
        {
            shaders.push(shader(&variant, caps, true)?);
            shaders.push(shader(&variant, caps, false)?);
        }
    }
    Ok(shaders)
}

fn shader(variant: &Variant, caps: &Caps, pushed: bool) -> Result<Shader> {
    let block = (variant.kernel.params)();
    let source = match variant.kernel.code {
        Code::Wgsl(files) => {
            Source::Wgsl(variant.wgsl(files, if pushed { Place::Pushed } else { Place::Uniform }))
        }
        Code::Spirv(modules) => Source::Spirv(variant.spirv(modules, pushed, Vec::new())?),
    };
    Ok(Shader {
        name: format!("{variant} {}", if pushed { "pushed" } else { "uniform" })
            .replace(' ', "-")
            .replace('=', "_"),
        source,
        fields: block.fields.iter().map(|field| (field.name, field.offset)).collect(),
        params_bytes: block.bytes,
        pushed,
        geometry: block.constant_names().collect(),
        writable: variant.kernel.bindings.iter().map(|access| access.writes()).collect(),
        max_threads: caps.workgroup_threads,
        max_workgroup_bytes: caps.workgroup_bytes,
    })
}
