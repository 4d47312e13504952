//! Builds the SPIR-V kernels on RADV, prints the registers that they take, and fails if one spills.
//!
//! This calls Vulkan itself, because wgpu cannot open RADV's null device and does not report statistics.

use std::collections::HashMap;

use anyhow::{Context as _, Result, ensure};
use ash::{khr::pipeline_executable_properties as executables, vk};
use rspirv::{dr::Operand, spirv::Capability};
use tensor8::internals::{Source, shaders};

use crate::spirv;

/// More storage buffers than any kernel binds.
const BINDINGS: u32 = 16;

pub fn run() -> Result<()> {
    let driver = Driver::open()?;
    let mut costs = Vec::new();
    // The tile whose step is one chunk is only for CPUs.
    for shader in shaders()?.iter().filter(|shader| shader.pushed && !shader.name.contains("-chunks_1-")) {
        let Source::Spirv(words) = &shader.source else { continue };
        // Debian's RADV predates cooperative matrices.
        let capabilities = spirv::parse(bytemuck::cast_slice(words))?.capabilities;
        if capabilities
            .iter()
            .any(|line| line.operands == [Operand::Capability(Capability::CooperativeMatrixKHR)])
        {
            continue;
        }
        let statistics = driver.statistics(words).with_context(|| format!("cannot build {}", shader.name))?;
        let get =
            |name: &str| statistics.get(name).copied().with_context(|| format!("RADV reports no {name}"));
        let [registers, instructions, spilled, scratch] =
            [get("VGPRs")?, get("Instructions")?, get("Spilled VGPRs")?, get("Scratch size")?];
        ensure!(
            spilled == 0 && scratch == 0,
            "{} spills {spilled} VGPRs, and takes {scratch} bytes of scratch",
            shader.name
        );
        costs.push([registers, instructions]);
    }
    let most = |column: usize| costs.iter().map(|cost| cost[column]).max().context("no kernel was built");
    println!(
        "{}: {} variants, at most {} VGPRs and {} instructions",
        driver.name,
        costs.len(),
        most(0)?,
        most(1)?
    );
    Ok(())
}

/// The first Vulkan device. Its objects last until the process ends.
struct Driver {
    name: String,
    device: ash::Device,
    executables: executables::Device,
    layout: vk::PipelineLayout,
    /// Keeps the loader in memory.
    _entry: ash::Entry,
}

impl Driver {
    fn open() -> Result<Self> {
        // SAFETY: each handle goes only to the instance or device that made it, none is ever destroyed, and every
        // structure outlives its call. The features that are enabled are those that the device reports.
        unsafe {
            let entry = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let instance = entry
                .create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
            let physical =
                *instance.enumerate_physical_devices()?.first().context("there is no Vulkan device")?;
            let properties = instance.get_physical_device_properties(physical);

            let mut capture = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default();
            let mut vulkan_1_2 = vk::PhysicalDeviceVulkan12Features::default();
            let mut vulkan_1_3 = vk::PhysicalDeviceVulkan13Features::default();
            let mut features = vk::PhysicalDeviceFeatures2::default()
                .push_next(&mut capture)
                .push_next(&mut vulkan_1_2)
                .push_next(&mut vulkan_1_3);
            instance.get_physical_device_features2(physical, &mut features);
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [executables::NAME.as_ptr()];
            let request = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            let device = instance.create_device(physical, &request, None)?;

            let compute = vk::ShaderStageFlags::COMPUTE;
            let bindings = Vec::from_iter((0..BINDINGS).map(|binding| {
                vk::DescriptorSetLayoutBinding::default()
                    .binding(binding)
                    .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                    .descriptor_count(1)
                    .stage_flags(compute)
            }));
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&set, None)?];
            let pushed = [vk::PushConstantRange::default()
                .stage_flags(compute)
                .size(properties.limits.max_push_constants_size)];
            let layout =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&pushed);
            Ok(Self {
                name: properties.device_name_as_c_str()?.to_string_lossy().into_owned(),
                layout: device.create_pipeline_layout(&layout, None)?,
                executables: executables::Device::new(&instance, &device),
                device,
                _entry: entry,
            })
        }
    }

    fn statistics(&self, words: &[u32]) -> Result<HashMap<String, u64>> {
        // SAFETY: as in `open`. `cargo xtask shaders` validates the module, and the layout covers its bindings. A
        // statistic's value is read only as the type that its format names.
        unsafe {
            let module =
                self.device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(words), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let request = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(stage)
                .layout(self.layout);
            let pipelines = self.device.create_compute_pipelines(vk::PipelineCache::null(), &[request], None);
            let executable =
                vk::PipelineExecutableInfoKHR::default().pipeline(pipelines.map_err(|(_, error)| error)?[0]);
            let statistics = self.executables.get_pipeline_executable_statistics(&executable)?;
            statistics
                .iter()
                .filter(|statistic| statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64)
                .map(|statistic| {
                    Ok((statistic.name_as_c_str()?.to_string_lossy().into_owned(), statistic.value.u64))
                })
                .collect()
        }
    }
}
