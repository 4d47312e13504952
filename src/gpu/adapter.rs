//! Chooses an adapter and a path, and opens the device.

use wgpu::{Backend, DeviceType, Features};

use super::{CacheFolder, Caps, Path, Specialization, lifecycle, native};
use crate::error::{Error, ErrorKind, Result, bail};

/// How to open a device.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub max_path: Option<Path>,
    pub adapter_name: Option<String>,
    pub specialization: Specialization,
    pub cache: CacheFolder,
    /// For tests: a cap on the device's push-constant limit.
    pub push_constant_bytes: Option<u32>,
    /// For tests: fill every new buffer with junk, and check on each read that its tail is still junk.
    pub poison: bool,
}

pub(super) fn open(options: &Options) -> Result<(wgpu::Device, wgpu::Queue, Caps)> {
    let _turn = lifecycle::take_turn();
    let cap = [options.max_path, path_from_env()?].into_iter().flatten().min().unwrap_or(Path::Native);
    let adapter = choose(options.adapter_name.clone().or_else(|| env("WGPU_ADAPTER_NAME")))?;
    let (info, offered) = (adapter.get_info(), adapter.features());
    let vulkan = native::probe(&adapter);

    let best = if info.backend == Backend::Gl || !offered.contains(Features::IMMEDIATES) {
        Path::Portable
    } else if vulkan.packed_dot && offered.contains(Features::PASSTHROUGH_SHADERS) {
        Path::Native
    } else {
        Path::Wgsl
    };
    let path = best.min(cap);
    let matrix_features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP;
    let matrix = vulkan.matrix.filter(|_| path == Path::Native && offered.contains(matrix_features));
    let half_matrix =
        vulkan.half_matrix.filter(|_| matrix.is_some() && offered.contains(Features::SHADER_F16));

    // Asking for these two changes no kernel.
    let mut features = offered & (Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE);
    features.set(Features::IMMEDIATES, path >= Path::Wgsl);
    features.set(Features::PASSTHROUGH_SHADERS, path == Path::Native);
    features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, matrix.is_some());
    features.set(Features::SUBGROUP, path >= Path::Wgsl && offered.contains(Features::SUBGROUP));
    features.set(Features::SHADER_F16, half_matrix.is_some());
    let limits = limits(&adapter.limits(), path);
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("tensor8"),
        required_features: features,
        required_limits: limits.clone(),
        // SAFETY: the one experimental feature only switches on the Vulkan extension for our own SPIR-V;
        // none of wgpu's experimental API is called.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|error| Error::new(ErrorKind::Driver, format_args!("cannot open {}: {error}", info.name)))?;
    log::info!("opened {} ({}) on the {path} path", info.name, info.backend);

    let caps = Caps {
        path,
        matrix,
        half_matrix,
        subgroups: features.contains(Features::SUBGROUP),
        software: info.device_type == DeviceType::Cpu,
        multiprocessors: vulkan.multiprocessors.unwrap_or(match info.device_type {
            DeviceType::DiscreteGpu => 48,
            DeviceType::Cpu => 4,
            _ => 12,
        }),
        push_constant_bytes: limits.max_immediate_size.min(options.push_constant_bytes.unwrap_or(u32::MAX)),
        workgroup_threads: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x),
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        workgroups_per_axis: limits.max_compute_workgroups_per_dimension,
        // Byte offsets within a binding stay clear of the sign bit.
        binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) & !255,
    };
    Ok((device, queue, caps))
}

/// The portable path asks for WebGPU's defaults, so that wgpu holds it to them. Only buffers may be larger.
fn limits(offered: &wgpu::Limits, path: Path) -> wgpu::Limits {
    if path > Path::Portable {
        return offered.clone();
    }
    wgpu::Limits {
        max_buffer_size: offered.max_buffer_size,
        max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
        ..wgpu::Limits::defaults().or_worse_values_from(offered)
    }
}

fn env(name: &str) -> Option<String> {
    std::env::var_os(name)
        .map(|value| value.to_string_lossy().trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn path_from_env() -> Result<Option<Path>> {
    let Some(name) = env("TENSOR8_PATH") else { return Ok(None) };
    match name.parse() {
        Ok(path) => Ok(Some(path)),
        Err(_) => bail!(InvalidArgument, "TENSOR8_PATH is {name:?}; choose portable, wgsl or native"),
    }
}

/// The best adapter whose name contains `wanted`. OpenGL is slow to start, so it is opened only as a last
/// resort, or when `WGPU_BACKEND` names it.
fn choose(wanted: Option<String>) -> Result<wgpu::Adapter> {
    let requested = env("WGPU_BACKEND");
    let rounds = match &requested {
        Some(list) => vec![wgpu::Backends::from_comma_list(list)],
        None => vec![wgpu::Backends::PRIMARY, wgpu::Backends::SECONDARY],
    };
    let matches =
        |name: &str| wanted.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()));
    let mut seen = Vec::new();
    for backends in rounds {
        // wgpu would switch on validation in debug builds of the host; `WGPU_VALIDATION=1` still does.
        let flags = wgpu::InstanceFlags::empty().with_env();
        let defaults = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..defaults });
        let mut adapters = pollster::block_on(instance.enumerate_adapters(backends));
        adapters.retain(|adapter| {
            adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        });
        seen.extend(adapters.iter().map(|adapter| adapter.get_info().name));
        adapters.retain(|adapter| matches(&adapter.get_info().name));
        if let Some(best) = adapters.into_iter().min_by_key(|adapter| rank(&adapter.get_info())) {
            return Ok(best);
        }
    }
    let among = requested.map(|list| format!(" for WGPU_BACKEND={list}")).unwrap_or_default();
    match wanted {
        Some(name) if !seen.is_empty() => {
            bail!(NoAdapter, "no adapter{among} is named {name:?}; found {seen:?}")
        }
        _ => bail!(
            NoAdapter,
            "found no adapter{among}; install a GPU driver, or lavapipe to run on the CPU \
             (Debian and Ubuntu: `apt-get install mesa-vulkan-drivers libvulkan1`)"
        ),
    }
}

/// Lower is better. Among equals Vulkan wins, since only it has the native path.
fn rank(info: &wgpu::AdapterInfo) -> (u8, bool) {
    let class = match info.device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu => 2,
        DeviceType::Other => 3,
        DeviceType::Cpu => 4,
    };
    (class, info.backend != Backend::Vulkan)
}
