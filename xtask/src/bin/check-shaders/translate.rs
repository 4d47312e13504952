//! Takes WGSL through naga to Metal's and Direct3D's languages, with the options that wgpu uses for tensor8.

use anyhow::{Result, anyhow};
use naga::{
    Module, ShaderStage,
    back::{PipelineConstants, hlsl, msl, pipeline_constants::process_overrides},
    valid::{Capabilities, ModuleInfo, ValidationFlags, Validator},
};

/// The overrides that are not geometry. `wgsl/common.wgsl` declares them.
pub const ROUND_F16: &str = "ROUND_F16_IN_INTEGERS";
pub const FAST_MATH: &str = "FAST_MATH";

/// Such a module runs only on Vulkan and Metal, and Tint does not know its types.
pub fn uses_matrix_units(text: &str) -> bool {
    text.contains("enable wgpu_cooperative_matrix;")
}

/// Parses and validates a module, which may use push constants only if `pushed`.
pub fn parse(text: &str, pushed: bool) -> Result<(Module, ModuleInfo)> {
    let module = naga::front::wgsl::parse_str(text).map_err(|error| anyhow!(error.emit_to_string(text)))?;
    let mut capabilities = Capabilities::SHADER_FLOAT16_IN_FLOAT32 | Capabilities::SUBGROUP;
    capabilities.set(Capabilities::IMMEDIATES, pushed);
    capabilities
        .set(Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16, uses_matrix_units(text));
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&module)
        .map_err(|error| anyhow!(error.emit_to_string(text)))?;
    Ok((module, info))
}

/// The module of the generic pipeline, with its overrides resolved as for Metal or for Direct3D.
pub fn generic(module: &Module, info: &ModuleInfo, for_direct3d: bool) -> Result<(Module, ModuleInfo)> {
    let set = [FAST_MATH].into_iter().chain(for_direct3d.then_some(ROUND_F16));
    let constants = PipelineConstants::from_iter(set.map(|name| (name.to_owned(), 1.0)));
    let (module, info) = process_overrides(module, info, Some((ShaderStage::Compute, "main")), &constants)?;
    Ok((module.into_owned(), info.into_owned()))
}

pub fn to_msl(module: &Module, info: &ModuleInfo) -> Result<String> {
    let options = msl::Options {
        lang_version: (2, 4),
        fake_missing_bindings: true,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let (source, translation) = msl::write_string(module, info, &options, &msl::PipelineOptions::default())?;
    translation.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(source)
}

pub fn to_hlsl(module: &Module, info: &ModuleInfo, shader_model: hlsl::ShaderModel) -> Result<String> {
    let target = |register| Some(hlsl::BindTarget { space: 1, register, ..Default::default() });
    let options = hlsl::Options {
        shader_model,
        fake_missing_bindings: true,
        special_constants_binding: target(0),
        immediates_target: target(1),
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut source = String::new();
    let reflection = hlsl::Writer::new(&mut source, &options, &hlsl::PipelineOptions::default())
        .write(module, info, None)?;
    reflection.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(source)
}
