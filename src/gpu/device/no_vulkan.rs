//! Stands in for `vulkan.rs` on the platforms where wgpu has no Vulkan backend.

use super::caps::Hardware;

pub(super) fn probe_adapter(_: &wgpu::Adapter) -> Hardware {
    Hardware::default()
}

pub(super) fn probe_device(_: &wgpu::Device) -> Hardware {
    Hardware::default()
}
