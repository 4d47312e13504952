//! Checks a WGSL variant with naga, and has it translated for Vulkan, Metal and DirectX.

use anyhow::{Context as _, Result, ensure};
use naga::{
    AddressSpace, Handle, Module, StorageAccess, Type, TypeInner,
    back::{hlsl::ShaderModel, spv},
    valid::ModuleInfo,
};
use tensor8::internals::Shader;

use crate::{contract::Interface, portability, spirv, translate, uniformity};

pub fn check(shader: &Shader, text: &str) -> Result<()> {
    let (module, info) = translate::parse(text, shader.pushed)?;
    portability::check_wgsl(&module, &info)?;

    let mut overrides: Vec<&str> =
        module.overrides.iter().filter_map(|(_, constant)| constant.name.as_deref()).collect();
    let mut geometry: Vec<&str> = shader.geometry.iter().map(String::as_str).collect();
    overrides.retain(|name| ![translate::ROUND_F16, translate::FAST_MATH].contains(name));
    overrides.sort_unstable();
    geometry.sort_unstable();
    ensure!(
        overrides == geometry,
        "the shader's overrides are {overrides:?}, and the host sets {geometry:?}"
    );
    let fields = parameters(&module, shader)?;

    let (module, info) = translate::generic(&module, &info, false)?;
    interface(&module, fields)?.check(shader)?;
    translate::to_msl(&module, &info).context("cannot translate to MSL")?;
    if translate::uses_matrix_units(text) {
        // The check of the SPIR-V stands in for Tint's.
        let words = to_spirv(&module, &info, 6).context("cannot translate to SPIR-V")?;
        return uniformity::check(&spirv::parse(bytemuck::cast_slice(&words))?);
    }
    if shader.pushed {
        to_spirv(&module, &info, 3).context("cannot translate to SPIR-V")?;
    }
    translate::to_hlsl(&module, &info, ShaderModel::V6_4).context("cannot translate to HLSL").map(drop)
}

fn parameters(module: &Module, shader: &Shader) -> Result<Vec<(String, u32)>> {
    fn flatten(module: &Module, ty: Handle<Type>, name: &str, offset: u32) -> Vec<(String, u32)> {
        let TypeInner::Struct { members, .. } = &module.types[ty].inner else {
            return vec![(name.to_owned(), offset)];
        };
        members
            .iter()
            .flat_map(|member| {
                flatten(module, member.ty, member.name.as_deref().unwrap_or_default(), offset + member.offset)
            })
            .collect()
    }
    let params =
        module.global_variables.iter().find(|(_, variable)| variable.name.as_deref() == Some("params"));
    let ty = params.context("the shader has no `params`")?.1.ty;
    let bytes = module.types[ty].inner.size(module.to_ctx());
    ensure!(
        bytes == shader.params_bytes,
        "the shader's parameters take {bytes} bytes, and Rust's {}",
        shader.params_bytes
    );
    Ok(flatten(module, ty, "", 0))
}

fn interface(module: &Module, fields: Vec<(String, u32)>) -> Result<Interface> {
    let threads =
        module.entry_points.first().context("the shader has no entry point")?.workgroup_size.iter().product();
    let mut interface = Interface { fields, buffers: Vec::new(), uniform: None, threads, workgroup_bytes: 0 };
    for (_, variable) in module.global_variables.iter() {
        match (variable.space, &variable.binding) {
            (AddressSpace::Storage { access }, Some(at)) => {
                interface.buffers.push((at.binding, access.contains(StorageAccess::STORE)))
            }
            (AddressSpace::Uniform, Some(at)) => interface.uniform = Some(at.binding),
            // WebGPU counts each variable in whole 16 bytes.
            (AddressSpace::WorkGroup, _) => {
                interface.workgroup_bytes +=
                    module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16)
            }
            _ => {}
        }
    }
    Ok(interface)
}

/// naga has been known to accept a module and then write invalid SPIR-V, which a driver may make anything of.
fn to_spirv(module: &Module, info: &ModuleInfo, minor_version: u8) -> Result<Vec<u32>> {
    let options = spv::Options {
        lang_version: (1, minor_version),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        fake_missing_bindings: true,
        ..Default::default()
    };
    let words = spv::write_vec(module, info, &options, None)?;
    spirv::validate(bytemuck::cast_slice(&words), &format!("spv1.{minor_version}")).map(|()| words)
}
