//! Asks Vulkan for what wgpu enables but does not report.

use std::ffi::CStr;

use ash::{amd, khr, nv, vk};
use wgpu::hal::{api::Vulkan, vulkan::InstanceShared};

use super::{
    caps::{Hardware, MatrixUnits, WgslMatrices},
    emulation::{emulates_dot, emulates_matrices},
};

pub(super) fn probe_adapter(adapter: &wgpu::Adapter) -> Hardware {
    // SAFETY: the handle is only queried, never destroyed, and the guard ends with this function.
    let Some(hal) = (unsafe { adapter.as_hal::<Vulkan>() }) else { return Hardware::default() };
    probe(hal.shared_instance(), hal.raw_physical_device(), &adapter.get_info())
}

pub(super) fn probe_device(device: &wgpu::Device) -> Hardware {
    let info = device.adapter_info();
    // SAFETY: as for an adapter.
    let Some(hal) = (unsafe { device.as_hal::<Vulkan>() }) else { return Hardware::default() };
    probe(hal.shared_instance(), hal.raw_physical_device(), &info)
}

fn probe(shared: &InstanceShared, physical: vk::PhysicalDevice, info: &wgpu::AdapterInfo) -> Hardware {
    // SAFETY: both callers take `physical` and the instance from one wgpu object, which keeps them alive.
    let (basics, extensions) = unsafe {
        let instance = shared.raw_instance();
        (
            instance.get_physical_device_properties(physical),
            instance.enumerate_device_extension_properties(physical),
        )
    };
    let extensions = extensions.unwrap_or_default();
    let offers =
        |name: &CStr| extensions.iter().any(|known| known.extension_name_as_c_str().ok() == Some(name));
    let version = basics.api_version.min(shared.instance_api_version());
    let vulkan_1_3 = version >= vk::API_VERSION_1_3;
    if version < vk::API_VERSION_1_2 || !(vulkan_1_3 || offers(khr::shader_integer_dot_product::NAME)) {
        return Hardware::default();
    }

    let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default();
    let mut small = vk::PhysicalDeviceShaderFloat16Int8Features::default();
    let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut dot).push_next(&mut small);
    // SAFETY: `physical` belongs to this instance, and the checks above show that it knows both structures.
    unsafe { shared.raw_instance().get_physical_device_features2(physical, &mut features) };

    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut radeon = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let mut speed = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut speed);
    if offers(nv::shader_sm_builtins::NAME) {
        properties = properties.push_next(&mut nvidia);
    }
    if offers(amd::shader_core_properties2::NAME) {
        properties = properties.push_next(&mut radeon);
    }
    // SAFETY: as above; the chain holds only structures of extensions that the device offers.
    unsafe { shared.raw_instance().get_physical_device_properties2(physical, &mut properties) };

    // The matrix kernel is SPIR-V 1.6, which guarantees it full subgroups.
    let has_matrices = vulkan_1_3
        && small.shader_int8 == vk::TRUE
        && offers(khr::cooperative_matrix::NAME)
        && !emulates_matrices(info, &speed);
    let extension = khr::cooperative_matrix::Instance::new(shared.entry(), shared.raw_instance());
    let shapes = if has_matrices {
        // SAFETY: the device offers the extension, and `physical` belongs to this instance.
        unsafe { extension.get_physical_device_cooperative_matrix_properties(physical) }.unwrap_or_default()
    } else {
        Vec::new()
    };
    let largest = |element: vk::ComponentTypeKHR, sum: vk::ComponentTypeKHR, bytes: u32| {
        let units = shapes.iter().filter(|shape| is_usable(shape, element, sum)).map(|shape| MatrixUnits {
            m: shape.m_size,
            n: shape.n_size,
            k: shape.k_size * bytes,
            smallest_subgroup: info.subgroup_min_size,
            largest_subgroup: info.subgroup_max_size,
        });
        units.max_by_key(|units| units.m * units.n * units.k)
    };
    let has_square = |&side: &u32| {
        let is_square = |shape: &vk::CooperativeMatrixPropertiesKHR<'_>| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
        };
        shapes.iter().any(|shape| {
            is_square(shape) && is_usable(shape, vk::ComponentTypeKHR::FLOAT16, vk::ComponentTypeKHR::FLOAT32)
        })
    };
    let wgsl_matrices =
        |side| WgslMatrices { side, largest_subgroup: info.subgroup_max_size, loads_vectors: true };
    let half_matrix = largest(vk::ComponentTypeKHR::FLOAT16, vk::ComponentTypeKHR::FLOAT32, 2);
    Hardware {
        wgsl_matrices: [16, 8].into_iter().find(has_square).map(wgsl_matrices),
        multiprocessors: [nvidia.shader_sm_count, radeon.active_compute_unit_count]
            .into_iter()
            .find(|&count| count > 0),
        packed_dot: dot.shader_integer_dot_product == vk::TRUE
            && (has_matrices || !emulates_dot(info, &speed)),
        full_subgroups: vulkan_1_3,
        matrix: largest(vk::ComponentTypeKHR::SINT8, vk::ComponentTypeKHR::SINT32, 1),
        half_matrix,
        half_sums: largest(vk::ComponentTypeKHR::FLOAT16, vk::ComponentTypeKHR::FLOAT16, 2) == half_matrix,
    }
}

/// These types without saturation, in a shape that the kernel's tiles can be built from.
fn is_usable(
    shape: &vk::CooperativeMatrixPropertiesKHR<'_>,
    element: vk::ComponentTypeKHR,
    sum: vk::ComponentTypeKHR,
) -> bool {
    [shape.a_type, shape.b_type, shape.c_type, shape.result_type] == [element, element, sum, sum]
        && shape.scope == vk::ScopeKHR::SUBGROUP
        && shape.saturating_accumulation == vk::FALSE
        && [shape.m_size, shape.n_size, shape.k_size].iter().all(|size| [8, 16, 32].contains(size))
}
