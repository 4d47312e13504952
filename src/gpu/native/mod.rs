//! What the native path needs beyond wgpu: facts about the Vulkan device, and specialization constants.

pub(crate) mod spirv;
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod vulkan;

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
pub(super) use vulkan::probe;

use super::MatrixUnits;

/// The int8 instructions of a Vulkan device. Other backends report none.
#[derive(Default)]
pub(super) struct Instructions {
    pub packed_dot: bool,
    pub matrix: Option<MatrixUnits>,
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
pub(super) fn probe(_: &wgpu::Adapter) -> Instructions {
    Instructions::default()
}
