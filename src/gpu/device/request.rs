//! What to ask of an adapter, and what a device that is open can then do.

use wgpu::{Backend, DeviceType, Features, Limits};

use super::{
    caps::{Caps, Hardware, ShaderPath, WgslMatrices},
    multiprocessors, vulkan,
};
use crate::error::{Result, bail};

const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP);

/// The best path that an adapter or a device can run, and the hardware that this path uses.
pub(super) struct Tier {
    pub path: ShaderPath,
    pub hardware: Hardware,
}

impl Tier {
    pub fn of_adapter(adapter: &wgpu::Adapter, cap: ShaderPath) -> Self {
        Self::new(&adapter.get_info(), adapter.features(), vulkan::probe_adapter(adapter), cap)
    }

    fn new(info: &wgpu::AdapterInfo, features: Features, mut hardware: Hardware, cap: ShaderPath) -> Self {
        let best = if matches!(info.backend, Backend::Gl | Backend::BrowserWebGpu)
            || !features.contains(Features::IMMEDIATES)
        {
            ShaderPath::Portable
        } else if hardware.packed_dot && features.contains(Features::PASSTHROUGH_SHADERS) {
            ShaderPath::Native
        } else {
            ShaderPath::Wgsl
        };
        let path = best.min(cap);
        let matrix =
            hardware.matrix.filter(|_| path == ShaderPath::Native && features.contains(MATRIX_FEATURES));
        hardware.half_matrix.take_if(|_| matrix.is_none() || !features.contains(Features::SHADER_F16));
        // Every Apple GPU that has matrices multiplies 8 by 8, in subgroups of 32.
        if info.backend == Backend::Metal && info.name.starts_with("Apple") {
            hardware.wgsl_matrices =
                Some(WgslMatrices { side: 8, largest_subgroup: 32, loads_vectors: false });
        }
        hardware.wgsl_matrices.take_if(|_| {
            path < ShaderPath::Wgsl || !features.contains(MATRIX_FEATURES | Features::SHADER_F16)
        });
        Self { path, hardware: Hardware { matrix, ..hardware } }
    }
}

/// Adds to `descriptor` what the adapter's best path under `cap` uses. Nothing in it is lowered.
pub(crate) fn request<'a>(
    adapter: &wgpu::Adapter,
    cap: ShaderPath,
    mut descriptor: wgpu::DeviceDescriptor<'a>,
) -> wgpu::DeviceDescriptor<'a> {
    let (Tier { path, hardware }, offered) = (Tier::of_adapter(adapter, cap), adapter.features());
    // Every path may have these two, since no kernel depends on them.
    let mut features = offered & (Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE);
    features.set(Features::IMMEDIATES, path >= ShaderPath::Wgsl);
    features.set(Features::PASSTHROUGH_SHADERS, path == ShaderPath::Native);
    let has_matrices = hardware.matrix.is_some() || hardware.wgsl_matrices.is_some();
    features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, has_matrices);
    features.set(Features::SUBGROUP, path >= ShaderPath::Wgsl && offered.contains(Features::SUBGROUP));
    features.set(Features::SHADER_F16, hardware.half_matrix.is_some() || hardware.wgsl_matrices.is_some());
    descriptor.required_features |= features;
    if has_matrices {
        // SAFETY: the one experimental feature only lets our own shaders use cooperative matrices. They load and store
        // those within their workgroup memory, and only in the shapes that the device lists.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    descriptor.required_limits =
        descriptor.required_limits.or_better_values_from(&limits(&adapter.limits(), path));
    descriptor
}

/// The portable path asks for WebGPU's defaults, so that wgpu holds it to them. Only buffers may be larger.
fn limits(offered: &Limits, path: ShaderPath) -> Limits {
    let portable = Limits {
        max_buffer_size: offered.max_buffer_size,
        max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
        ..Limits::defaults().or_worse_values_from(offered)
    };
    if path == ShaderPath::Portable {
        return portable;
    }
    Limits {
        max_immediate_size: offered.max_immediate_size,
        max_compute_invocations_per_workgroup: offered.max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x: offered.max_compute_workgroup_size_x,
        max_compute_workgroup_storage_size: offered.max_compute_workgroup_storage_size,
        max_compute_workgroups_per_dimension: offered.max_compute_workgroups_per_dimension,
        ..portable
    }
}

/// What an open device can do. Only the features and limits that it was opened with count, not its adapter's.
pub(super) fn caps(device: &wgpu::Device, max_path: ShaderPath) -> Result<Caps> {
    let (info, features, limits) = (device.adapter_info(), device.features(), device.limits());
    check_limits(&info.name, &limits)?;
    let Tier { path, hardware } = Tier::new(&info, features, vulkan::probe_device(device), max_path);
    let push_constant_bytes = if path == ShaderPath::Portable { 0 } else { limits.max_immediate_size };
    let multiprocessors =
        hardware.multiprocessors.unwrap_or_else(|| multiprocessors::estimate(&info.name, info.device_type));
    // The budget is a quarter of a second at 8 GOP/s for each multiprocessor, the rate of the slowest integrated
    // GPUs. GPUs with matrix units are far faster.
    let has_matrices = hardware.matrix.is_some() || hardware.wgsl_matrices.is_some();
    let work_budget = u64::from(multiprocessors) << if has_matrices { 34 } else { 31 };
    // Byte offsets within a binding stay clear of the sign bit.
    let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31);
    Ok(Caps {
        path,
        packed_dot: path == ShaderPath::Native,
        matrix: hardware.matrix,
        half_matrix: hardware.half_matrix,
        half_sums: hardware.half_sums,
        wgsl_matrices: hardware.wgsl_matrices,
        subgroups: path >= ShaderPath::Wgsl
            && hardware.full_subgroups
            && features.contains(Features::SUBGROUP),
        software: info.device_type == DeviceType::Cpu,
        multiprocessors,
        push_constant_bytes,
        workgroup_threads: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x),
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        workgroups_per_axis: limits.max_compute_workgroups_per_dimension,
        binding_bytes: binding_bytes & !255,
        buffer_bytes: limits.max_buffer_size & !255,
        work_budget,
    })
}

/// The kernels take WebGPU's defaults for granted.
fn check_limits(adapter: &str, limits: &Limits) -> Result<()> {
    macro_rules! too_low {
        ($($limit:ident),+) => {
            [$((stringify!($limit), u64::from(limits.$limit), u64::from(Limits::defaults().$limit))),+]
                .into_iter()
                .filter(|(_, has, needs)| has < needs)
                .map(|(name, has, needs)| format!("{name} is {has}, and must be {needs}"))
        };
    }
    let problems = Vec::from_iter(too_low!(
        max_storage_buffers_per_shader_stage,
        max_storage_buffer_binding_size,
        max_buffer_size,
        max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x,
        max_compute_workgroup_storage_size,
        max_compute_workgroups_per_dimension
    ));
    if !problems.is_empty() {
        bail!(Limit, "the device on {adapter} is under WebGPU's default limits: {}", problems.join("; "));
    }
    Ok(())
}
