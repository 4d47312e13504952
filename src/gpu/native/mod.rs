//! What the native path needs beyond wgpu: facts about the Vulkan device, and specialization constants.

pub(crate) mod spirv;
#[cfg(all(feature = "__internals", target_os = "linux"))]
pub(super) mod unguarded;
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod vulkan;

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
pub(super) use vulkan::{probe_adapter, probe_device};

use super::MatrixUnits;

/// What a Vulkan device says of itself. Other backends say nothing.
#[derive(Default)]
pub(super) struct Hardware {
    pub packed_dot: bool,
    pub matrix: Option<MatrixUnits>,
    pub half_matrix: Option<MatrixUnits>,
    pub multiprocessors: Option<u32>,
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
pub(super) fn probe_adapter(_: &wgpu::Adapter) -> Hardware {
    Hardware::default()
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
pub(super) fn probe_device(_: &wgpu::Device) -> Hardware {
    Hardware::default()
}
