//! Chooses an adapter, and opens a device on it.

use wgpu::{Backend, DeviceType};

use super::{
    CacheFolder, ShaderPath, Specialization, lifecycle,
    request::{Tier, request},
    trial::TestHooks,
};
use crate::error::{Error, ErrorKind, Result, bail};

/// How to open a device.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub max_path: Option<ShaderPath>,
    pub adapter_name: Option<String>,
    pub specialization: Specialization,
    pub cache: CacheFolder,
    pub autotune: Option<bool>,
    pub trial: TestHooks,
}

impl Options {
    /// The lower of the option and `TENSOR8_PATH`.
    pub(super) fn path_cap(&self) -> Result<ShaderPath> {
        Ok([self.max_path, path_from_env()?].into_iter().flatten().min().unwrap_or(ShaderPath::Native))
    }

    /// The option, or else `TENSOR8_AUTOTUNE`.
    pub(super) fn autotunes(&self) -> Result<bool> {
        match (self.autotune, env("TENSOR8_AUTOTUNE").map(|value| value.to_lowercase()).as_deref()) {
            (Some(wanted), _) => Ok(wanted),
            (None, None | Some("off" | "0")) => Ok(false),
            (None, Some("on" | "1")) => Ok(true),
            (None, Some(value)) => bail!(InvalidArgument, "TENSOR8_AUTOTUNE is {value:?}; choose on or off"),
        }
    }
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
    pub path: ShaderPath,
    /// Whether Q8 convolutions can run on matrix units there.
    pub has_matrix_units: bool,
}

/// Best first.
pub(crate) fn adapters() -> Vec<Adapter> {
    let _turn = lifecycle::take_turn();
    let describe = |adapter: wgpu::Adapter| {
        let (info, Tier { path, hardware }) =
            (adapter.get_info(), Tier::of_adapter(&adapter, ShaderPath::Native));
        let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
        let has_matrix_units = hardware.matrix.is_some();
        Adapter { name: info.name, backend: info.backend.to_str(), driver, path, has_matrix_units }
    };
    rounds().into_iter().flat_map(enumerate).map(describe).collect()
}

pub(super) fn open(options: &Options) -> Result<(wgpu::Device, wgpu::Queue)> {
    let _turn = lifecycle::take_turn();
    let cap = options.path_cap()?;
    let adapter = choose(options.adapter_name.clone().or_else(|| env("WGPU_ADAPTER_NAME")))?;
    let least = wgpu::DeviceDescriptor {
        label: Some("tensor8"),
        required_limits: wgpu::Limits::defaults().or_worse_values_from(&adapter.limits()),
        ..Default::default()
    };
    let descriptor = request(&adapter, cap, least);
    #[cfg(all(feature = "__internals", target_os = "linux"))]
    if options.trial.unguarded {
        let device = super::native::unguarded::open_unguarded(&adapter, &descriptor);
        return device.ok_or_else(|| Error::new(ErrorKind::Driver, "cannot do without robust buffer access"));
    }
    pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| {
        Error::new(ErrorKind::Driver, format_args!("cannot open {}: {error}", adapter.get_info().name))
    })
}

fn env(name: &str) -> Option<String> {
    std::env::var_os(name)
        .map(|value| value.to_string_lossy().trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn path_from_env() -> Result<Option<ShaderPath>> {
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
