//! Shares a device, buffers, textures and command encoders with a host application on wgpu 30.
//!
//! No other part of the API mentions a wgpu type, so a module for a later wgpu can stand beside this one.
//!
//! ```
//! use tensor8::{DType, wgpu30::{self, wgpu}};
//! use wgpu::util::DeviceExt as _;
//!
//! // The host's own start, with one line added for full speed.
//! let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
//! let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
//! let descriptor = wgpu30::device_descriptor(&adapter, Default::default());
//! let (host, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
//! let buffer = host.create_buffer_init(&wgpu::util::BufferInitDescriptor {
//!     label: None,
//!     contents: bytemuck::cast_slice(&[1.0f32, 2.0, 3.0, 4.0]),
//!     usage: wgpu::BufferUsages::STORAGE,
//! });
//!
//! let device = wgpu30::share(&host, &queue)?;
//! let y = wgpu30::from_buffer(&device, buffer.slice(..), DType::F32, [2, 2])?.sum(1)?;
//! let _for_the_next_pass: wgpu::Buffer = wgpu30::to_buffer(&y)?;
//! assert_eq!(y.to_vec::<f32>()?, [3.0, 7.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Order
//! A call that reads or writes the host's buffers or textures submits its work before it returns, and does not
//! wait for it. So it sees all that the host has submitted or written before, and nothing that comes after.
//! Within [`record`], the work takes its place in the host's encoder instead.
//!
//! Every wgpu object must come from the one device. wgpu cannot tell those of another `Instance` from its own.

mod buffer;
mod texture;

use std::sync::Arc;

pub use buffer::{from_buffer, to_buffer};
pub use texture::{TextureOptions, from_texture, to_texture};
pub use wgpu;

use crate::{
    Device, DeviceBuilder, ShaderPath,
    error::{Error, Result, during},
    gpu::{self, Gpu},
};

/// The host's `descriptor`, with the features and limits that let tensor8 run at full speed on this adapter.
///
/// It asks only for what the adapter has, and lowers nothing. Where there are int8 matrix units it enables
/// wgpu's experimental features, because only those switch on the Vulkan extension.
pub fn device_descriptor<'a>(
    adapter: &wgpu::Adapter,
    descriptor: wgpu::DeviceDescriptor<'a>,
) -> wgpu::DeviceDescriptor<'a> {
    gpu::request(adapter, ShaderPath::Native, descriptor)
}

/// A [`Device`] on the host's device and its queue, on the best [`ShaderPath`] that their features allow. With none,
/// everything works on [`ShaderPath::Portable`].
///
/// The host keeps its error and device-lost handlers. Reading a tensor polls the device, which may run the
/// host's wgpu callbacks on that thread.
///
/// # Errors
/// If a limit on buffers or compute is under WebGPU's default, or if `TENSOR8_PATH` names no path.
pub fn share(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    share_with(device, queue, &Device::builder())
}

/// As [`share`], with options. The one that chooses an adapter has no effect.
pub fn share_with(device: &wgpu::Device, queue: &wgpu::Queue, options: &DeviceBuilder) -> Result<Device> {
    during("wgpu30::share", || Ok(Device { gpu: Arc::new(Gpu::share(device, queue, &options.options)?) }))
}

/// The wgpu device and queue behind a [`Device`], whoever opened it.
///
/// # Errors
/// If the device is lost.
pub fn handles(device: &Device) -> Result<(wgpu::Device, wgpu::Queue)> {
    during("wgpu30::handles", || device.gpu.context.handles())
}

/// Records what `work` does into the host's encoder, between the passes that come before and after this call.
///
/// That includes this thread's runs of a [`Program`](crate::Program), its use of the host's buffers and
/// textures, and every operation on their results. Work that depends on none of those, such as packing weights,
/// is submitted at once.
///
/// The results have no values until the host submits the encoder. Until then they can be used only within this
/// call or a later one, and any other use is an error. If the encoder is dropped instead, they stay unusable.
/// Everything else, the program too, may be dropped at any time: the encoder keeps what it needs.
///
/// ```
/// # use tensor8::{Device, Program, Tensor, wgpu30};
/// # let device = Device::new()?;
/// # let (host, queue) = wgpu30::handles(&device)?;
/// let x = Tensor::from_slice(&device, &[-1.0f32, 2.0], [2])?;
/// let program = Program::trace([x.spec()], |[x]| x.relu()?.add(1.0))?;
///
/// let mut encoder = host.create_command_encoder(&Default::default());
/// let y = wgpu30::record(&device, &mut encoder, || program.run([&x]))?;
/// queue.submit([encoder.finish()]);
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
///
/// # Errors
/// If `work` fails, as it does if it reads a result; the encoder is then untouched. If calls are nested.
pub fn record<T, E: From<Error>>(
    device: &Device,
    encoder: &mut wgpu::CommandEncoder,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let recording = during("wgpu30::record", || device.gpu.queue.start_recording(encoder))?;
    let results = work()?;
    during("wgpu30::record", || recording.finish(encoder))?;
    Ok(results)
}
