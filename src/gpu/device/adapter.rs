//! Lists adapters, and chooses the best.

use wgpu::{Backend, DeviceType};

use super::{caps::ShaderPath, lifecycle, request::Tier};
use crate::{
    error::{Result, bail},
    platform::time::{block_on, check_may_block},
};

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

/// Every adapter, the best first.
pub(crate) fn adapters() -> Vec<Adapter> {
    if let Err(error) = check_may_block("it has one adapter, which `Device::new_async` opens") {
        log::warn!("cannot list the adapters: {}", error.message());
        return Vec::new();
    }
    let _lock = lifecycle::lock_devices();
    let describe = |adapter: wgpu::Adapter| {
        let (info, Tier { path, hardware }) =
            (adapter.get_info(), Tier::of_adapter(&adapter, ShaderPath::Native));
        let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
        let has_matrix_units = hardware.matrix.is_some() || hardware.wgsl_matrices.is_some();
        Adapter { name: info.name, backend: info.backend.to_str(), driver, path, has_matrix_units }
    };
    backend_groups().into_iter().flat_map(enumerate).map(describe).collect()
}

/// An environment variable that is set to more than white space.
pub(in crate::gpu) fn env(name: &str) -> Option<String> {
    std::env::var_os(name)
        .map(|value| value.to_string_lossy().trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// The groups of backends to try, in order. OpenGL is slow to start, so it is tried last, unless `WGPU_BACKEND` names it.
fn backend_groups() -> Vec<wgpu::Backends> {
    match env("WGPU_BACKEND") {
        Some(list) => vec![wgpu::Backends::from_comma_list(&list)],
        None => vec![wgpu::Backends::PRIMARY, wgpu::Backends::SECONDARY],
    }
}

fn instance(backends: wgpu::Backends) -> wgpu::Instance {
    // wgpu would switch on validation in debug builds of the host; `WGPU_VALIDATION=1` still does.
    let flags = wgpu::InstanceFlags::empty().with_env();
    let defaults = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..defaults })
}

/// The adapters that can compute, best first.
fn enumerate(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    let mut adapters = block_on(instance(backends).enumerate_adapters(backends));
    adapters.retain(|adapter| {
        let info = adapter.get_info();
        adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
            && !(info.backend == Backend::Gl && is_before_opengl_4_3(&info.driver_info))
    });
    adapters.sort_by_key(|adapter| rank(&adapter.get_info()));
    adapters
}

/// NVIDIA's driver gives wgpu a context of OpenGL 3.3 with compute shaders as an extension, for which naga cannot write GLSL.
/// A desktop version starts with its number, and one of OpenGL ES with its name.
fn is_before_opengl_4_3(version: &str) -> bool {
    ("1".."4.3").contains(&version)
}

/// The best adapter whose name contains `wanted`, or else `WGPU_ADAPTER_NAME`.
pub(super) fn choose(wanted: Option<String>) -> Result<wgpu::Adapter> {
    let wanted = wanted.or_else(|| env("WGPU_ADAPTER_NAME"));
    let mut seen = Vec::new();
    for adapter in backend_groups().into_iter().flat_map(enumerate) {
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

/// A browser lists no adapters, and usually withholds their names. It offers the one that suits a preference.
pub(super) async fn ask_browser() -> Result<wgpu::Adapter> {
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    instance(wgpu::Backends::BROWSER_WEBGPU).request_adapter(&options).await.or_else(|_| {
        bail!(NoAdapter, "this browser offers no WebGPU adapter; WebGPU must be enabled, and the page served over HTTPS or from localhost")
    })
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

#[cfg(test)]
mod tests {
    #[test]
    fn opengl_needs_version_4_3_or_es() {
        let versions =
            ["3.3.0 NVIDIA 580.178.04", "4.2 Mesa", "4.3.0", "4.5 (Core Profile)", "OpenGL ES 3.1", ""];
        assert_eq!(versions.map(super::is_before_opengl_4_3), [true, true, false, false, false, false]);
    }
}
