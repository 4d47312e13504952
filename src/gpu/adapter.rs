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

/// An adapter that a [`Device`](crate::Device) could be opened on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Adapter {
    /// Its name, as its driver gives it.
    pub name: String,
    /// `vulkan`, `metal`, `dx12` or `gl`.
    pub backend: &'static str,
    /// The driver's name and version.
    pub driver: String,
    /// Its best path.
    pub path: Path,
    /// Whether Q8 convolutions can run on matrix units there.
    pub has_matrix_units: bool,
}

const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP);

/// Best first.
pub(crate) fn adapters() -> Vec<Adapter> {
    let _turn = lifecycle::take_turn();
    let describe = |adapter: wgpu::Adapter| {
        let (info, path) = (adapter.get_info(), best_path(&adapter));
        let has_matrix_units = path == Path::Native
            && adapter.features().contains(MATRIX_FEATURES)
            && native::probe(&adapter).matrix.is_some();
        let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
        Adapter { name: info.name, backend: info.backend.to_str(), driver, path, has_matrix_units }
    };
    rounds().into_iter().flat_map(enumerate).map(describe).collect()
}

fn best_path(adapter: &wgpu::Adapter) -> Path {
    if adapter.get_info().backend == Backend::Gl || !adapter.features().contains(Features::IMMEDIATES) {
        Path::Portable
    } else if native::probe(adapter).packed_dot && adapter.features().contains(Features::PASSTHROUGH_SHADERS)
    {
        Path::Native
    } else {
        Path::Wgsl
    }
}

pub(super) fn open(options: &Options) -> Result<(wgpu::Device, wgpu::Queue, Caps)> {
    let _turn = lifecycle::take_turn();
    let cap = [options.max_path, path_from_env()?].into_iter().flatten().min().unwrap_or(Path::Native);
    let adapter = choose(options.adapter_name.clone().or_else(|| env("WGPU_ADAPTER_NAME")))?;
    let (info, offered) = (adapter.get_info(), adapter.features());
    let vulkan = native::probe(&adapter);

    let path = best_path(&adapter).min(cap);
    let matrix = vulkan.matrix.filter(|_| path == Path::Native && offered.contains(MATRIX_FEATURES));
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

/// OpenGL is slow to start, so it is opened only as a last resort, or when `WGPU_BACKEND` names it.
fn rounds() -> Vec<wgpu::Backends> {
    match env("WGPU_BACKEND") {
        Some(list) => vec![wgpu::Backends::from_comma_list(&list)],
        None => vec![wgpu::Backends::PRIMARY, wgpu::Backends::SECONDARY],
    }
}

/// The adapters that can compute, best first.
fn enumerate(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    // wgpu would switch on validation in debug builds of the host; `WGPU_VALIDATION=1` still does.
    let flags = wgpu::InstanceFlags::empty().with_env();
    let defaults = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..defaults });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(backends));
    adapters.retain(|adapter| {
        adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    adapters.sort_by_key(|adapter| rank(&adapter.get_info()));
    adapters
}

/// The best adapter whose name contains `wanted`.
fn choose(wanted: Option<String>) -> Result<wgpu::Adapter> {
    let mut seen = Vec::new();
    for adapter in rounds().into_iter().flat_map(enumerate) {
        let name = adapter.get_info().name;
        if wanted.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase())) {
            return Ok(adapter);
        }
        seen.push(name);
    }
    let among = env("WGPU_BACKEND").map(|list| format!(" for WGPU_BACKEND={list}")).unwrap_or_default();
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
