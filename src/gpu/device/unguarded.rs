//! For tests: a device without robust buffer access. wgpu always enables that, and the validation layer then does
//! not look for stray accesses.

use ash::{ext, vk};
use wgpu::hal::api::Vulkan;

pub(super) fn open_unguarded(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Option<(wgpu::Device, wgpu::Queue)> {
    // SAFETY: the adapter is only queried and asked for a device, and is never destroyed here.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let wgpu::DeviceDescriptor { required_features, required_limits, memory_hints, .. } = descriptor;
    let mut extensions = hal.required_device_extensions(*required_features);
    extensions.retain(|&name| name != ext::robustness2::NAME);
    let mut features = hal.physical_device_features(&extensions, *required_features);
    let core = features.get_core().robust_buffer_access(false);
    let names = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    let info = features.add_to_device_create(info).enabled_features(&core);
    // SAFETY: the device is made from this adapter as wgpu would make it, on queue family 0, and wgpu then owns it.
    // What it lacks matters only to a shader that strays, which is what the tests that ask for it are to find.
    unsafe {
        let raw = hal
            .shared_instance()
            .raw_instance()
            .create_device(hal.raw_physical_device(), &info, None)
            .ok()?;
        let open = hal.device_from_raw(
            raw,
            None,
            &extensions,
            *required_features,
            required_limits,
            memory_hints,
            0,
            0,
        );
        adapter.create_device_from_hal(open.ok()?, descriptor).ok()
    }
}
