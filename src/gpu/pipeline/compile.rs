//! Turns a variant into a pipeline.

use std::{borrow::Cow, sync::Arc};

use super::disk_cache::DiskCache;
#[cfg(feature = "__internals")]
use crate::gpu::device::hooks::InjectedFault;
use crate::{
    error::Result,
    gpu::{
        device::Context,
        shader::{Access, Code, Kernel, Place, Variant},
    },
};

pub(in crate::gpu) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    /// The same for every pipeline of a kernel, so a bind group serves them all.
    pub layout: wgpu::BindGroupLayout,
    /// Whether the parameters travel as push constants, or else in a buffer.
    pub pushed: bool,
    pub name: Arc<str>,
}

/// Holds only what compiling needs, so that a background compile does not keep the device's buffers alive.
pub(super) struct Compiler {
    pub cache: Option<DiskCache>,
    avoids_uniforms: bool,
    context: Arc<Context>,
}

impl Compiler {
    pub fn new(context: &Arc<Context>, cache: Option<DiskCache>) -> Self {
        Self { cache, avoids_uniforms: leaks_on_uniforms(&context.adapter), context: Arc::clone(context) }
    }

    /// `fixed` is empty for a generic pipeline.
    pub fn compile(&self, variant: &Variant, fixed: &[u32]) -> Result<Pipeline> {
        log::debug!("compiling {variant} for {fixed:?}");
        let name: Arc<str> = variant.to_string().into();
        let block = (variant.kernel.params)();
        let place = self.place(variant.kernel, block.bytes);
        let pushed = place == Place::Pushed;
        let mut constants: Vec<(String, u32)> = block.constant_names().zip(fixed.iter().copied()).collect();

        let entry_point = "main";
        #[cfg(feature = "__internals")]
        let entry_point = match self.context.hooks.fault_of(variant.kernel.name) {
            Some(InjectedFault::Unbuildable) => "none",
            _ => entry_point,
        };
        let module = match variant.kernel.code {
            Code::Wgsl(files) => match &variant.custom {
                Some(custom) => self.custom_module(&name, &custom.source)?,
                None => self.wgsl_module(&name, variant.wgsl(files, place))?,
            },
            Code::Spirv(modules) => {
                let words = variant.spirv(modules, pushed, std::mem::take(&mut constants))?;
                #[cfg(feature = "__internals")]
                let words = match (self.context.hooks.fault_of(variant.kernel.name), words) {
                    (Some(InjectedFault::Edit(edit)), mut words) => {
                        edit(&mut words);
                        words
                    }
                    (_, words) => words,
                };
                self.spirv_module(&name, words)?
            }
        };
        if matches!(variant.kernel.code, Code::Wgsl(_)) && !converts_to_f16_well(&self.context.adapter) {
            constants.push(("ROUND_F16_IN_INTEGERS".to_owned(), 1));
        }
        // wgpu leaves Metal's fast math on, and Direct3D, OpenGL and WebGPU promise no more than it does.
        if self.context.adapter.backend != wgpu::Backend::Vulkan {
            constants.push(("FAST_MATH".to_owned(), 1));
        }
        let overrides: Vec<(&str, f64)> = constants
            .iter()
            .filter(|_| variant.custom.is_none())
            .map(|(name, value)| (&**name, f64::from(*value)))
            .collect();

        let (raw, bindings) = self.context.faults.guarded(format_args!("compile {name}"), || {
            let bindings = self.bind_group_layout(variant, place);
            let layout = self.context.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: Some(&name),
                bind_group_layouts: &[Some(&bindings)],
                immediate_size: if pushed { block.bytes } else { 0 },
            });
            let raw = self.context.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(&name),
                layout: Some(&layout),
                module: &module,
                entry_point: Some(entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &overrides,
                    // Each of our kernels writes its workgroup memory before it reads it.
                    zero_initialize_workgroup_memory: variant.custom.is_some(),
                },
                cache: self.cache.as_ref().map(|cache| &cache.raw),
            });
            (raw, bindings)
        })?;
        self.cache.iter().for_each(DiskCache::mark_changed);
        Ok(Pipeline { raw, layout: bindings, pushed, name })
    }

    fn place(&self, kernel: &Kernel, params_bytes: u32) -> Place {
        let has_room =
            kernel.params_binding() < self.context.device.limits().max_storage_buffers_per_shader_stage;
        match kernel.code {
            _ if params_bytes <= self.context.caps.push_constant_bytes => Place::Pushed,
            Code::Wgsl(_) if self.avoids_uniforms && has_room => Place::Storage,
            _ => Place::Uniform,
        }
    }

    fn wgsl_module(&self, name: &str, source: String) -> Result<wgpu::ShaderModule> {
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(name),
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        #[cfg(feature = "__internals")]
        let checks =
            if self.context.hooks.naga_checks { wgpu::ShaderRuntimeChecks::checked() } else { checks };
        self.context.faults.guarded(format_args!("translate {name}"), || {
            // SAFETY: naga's checks cost a convolution 2.2x, and our shaders do without them. Each index,
            // divisor and loop bound follows from sizes that `op` has checked and that also sized the
            // buffers, or is clamped where it comes from a tensor's contents.
            unsafe { self.context.device.create_shader_module_trusted(descriptor, checks) }
        })
    }

    /// A user's module keeps all of wgpu's checks.
    fn custom_module(&self, name: &str, source: &str) -> Result<wgpu::ShaderModule> {
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(name),
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        self.context.faults.guarded(format_args!("translate {name}"), || {
            self.context.device.create_shader_module(descriptor)
        })
    }

    fn spirv_module(&self, name: &str, words: Vec<u32>) -> Result<wgpu::ShaderModule> {
        // Only Metal reads the workgroup size from here; Vulkan takes it from the module.
        let entry_points =
            [wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (1, 1, 1) }];
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(name),
            spirv: Some(Cow::Owned(words)),
            entry_points: Cow::Borrowed(&entry_points),
            ..Default::default()
        };
        self.context.faults.guarded(format_args!("load {name}"), || {
            // SAFETY: the module is one of ours, validated by `cargo xtask shaders`, and is chosen only where
            // `Caps` shows its instructions and limits. Its indices are bounded as the WGSL's are.
            unsafe { self.context.device.create_shader_module_passthrough(descriptor) }
        })
    }

    fn bind_group_layout(&self, variant: &Variant, place: Place) -> wgpu::BindGroupLayout {
        let entry = |binding: u32, ty: wgpu::BufferBindingType| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let storage = |(binding, access): (u32, Access)| {
            entry(binding, wgpu::BufferBindingType::Storage { read_only: !access.writes() })
        };
        let params = match place {
            Place::Pushed => None,
            Place::Uniform => Some(wgpu::BufferBindingType::Uniform),
            Place::Storage => Some(wgpu::BufferBindingType::Storage { read_only: true }),
        };
        let params = params.map(|ty| entry(variant.kernel.params_binding(), ty));
        let mut entries: Vec<_> = (0..).zip(variant.bindings()).map(storage).chain(params).collect();
        if variant.textured {
            entries[0].ty = wgpu::BindingType::Texture {
                sample_type: wgpu::TextureSampleType::Float { filterable: false },
                view_dimension: wgpu::TextureViewDimension::D2,
                multisampled: false,
            };
        }
        self.context
            .device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
    }
}

/// Whether `pack2x16float` can be trusted. Direct3D rounds toward zero, and may be what implements OpenGL or WebGPU.
/// Vulkan leaves the choice to the driver, and SwiftShader makes NaN of infinity.
fn converts_to_f16_well(adapter: &wgpu::AdapterInfo) -> bool {
    let is_tested = ["NVIDIA", "llvmpipe"].iter().any(|name| adapter.name.contains(name));
    adapter.backend == wgpu::Backend::Metal || (adapter.backend == wgpu::Backend::Vulkan && is_tested)
}

/// Mesa 22's lavapipe folds the values of a uniform buffer into the shader. It compiles that anew for each
/// dispatch and never frees the result, which is about a megabyte for a generic convolution.
fn leaks_on_uniforms(adapter: &wgpu::AdapterInfo) -> bool {
    adapter.backend == wgpu::Backend::Vulkan
        && adapter.name.contains("llvmpipe")
        && adapter.driver_info.starts_with("Mesa 22.")
}
