//! Tells integer instructions that a chip has from those that its Vulkan driver only emulates.

use ash::vk::PhysicalDeviceShaderIntegerDotProductProperties as DotProperties;
use wgpu::{AdapterInfo, DeviceType};

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;

/// A CPU adapter emulates everything, so nothing there is worth avoiding.
pub(super) fn emulates_dot(info: &AdapterInfo, dot: &DotProperties<'_>) -> bool {
    info.device_type != DeviceType::Cpu && dot.integer_dot_product4x8_bit_packed_signed_accelerated == 0
}

/// Vulkan has no query for this, so the generation of the chip decides.
pub(super) fn emulates_matrices(info: &AdapterInfo, dot: &DotProperties<'_>) -> bool {
    match info.vendor {
        // RDNA 3 brought both matrix instructions and the dot product of mixed signs.
        AMD => dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == 0,
        // Every Arc card has matrix engines, as has Xe2, whose subgroups start at 16.
        INTEL => info.device_type != DeviceType::DiscreteGpu && info.subgroup_min_size < 16,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{DeviceType::*, *};

    #[test]
    fn only_chips_without_the_instructions_emulate_them() {
        for (chip, vendor, device_type, subgroup_min_size, [signed, mixed], emulated) in [
            ("Polaris", AMD, DiscreteGpu, 64, [false, false], [true, true]),
            ("RDNA 2", AMD, DiscreteGpu, 32, [true, false], [false, true]),
            ("RDNA 3", AMD, IntegratedGpu, 32, [true, true], [false, false]),
            ("Tiger Lake", INTEL, IntegratedGpu, 8, [true, true], [false, true]),
            ("Arc A770", INTEL, DiscreteGpu, 8, [true, true], [false, false]),
            ("Lunar Lake", INTEL, IntegratedGpu, 16, [true, true], [false, false]),
            ("H100", 0x10de, DiscreteGpu, 32, [true, true], [false, false]),
            ("lavapipe", 0x10005, Cpu, 8, [false, false], [false, false]),
        ] {
            let info = AdapterInfo {
                vendor,
                subgroup_min_size,
                ..AdapterInfo::new(device_type, wgpu::Backend::Vulkan)
            };
            let dot = DotProperties::default()
                .integer_dot_product4x8_bit_packed_signed_accelerated(signed)
                .integer_dot_product4x8_bit_packed_mixed_signedness_accelerated(mixed);
            assert_eq!([emulates_dot(&info, &dot), emulates_matrices(&info, &dot)], emulated, "{chip}");
        }
    }
}
