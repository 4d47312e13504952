//! A host application: it opens its own wgpu device, and watches its own handlers.

use std::sync::{Arc, LazyLock, Mutex};

use tensor8::{
    Conv2d, Device, Quant, Specialization, Tensor,
    wgpu30::{self, wgpu},
};
use wgpu::util::DeviceExt as _;

use super::{builder, device, tensor};

pub struct Application {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub device: Device,
    /// What its error and device-lost handlers have heard.
    pub heard: Arc<Mutex<Vec<String>>>,
}

/// The adapter that the other tests run on.
pub fn adapter() -> wgpu::Adapter {
    let backends = wgpu30::handles(device()).unwrap().0.adapter_info().backend.into();
    let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        flags: wgpu::InstanceFlags::empty(),
        ..defaults
    });
    let adapters = pollster::block_on(instance.enumerate_adapters(backends));
    adapters.into_iter().find(|adapter| adapter.get_info().name == device().adapter_name()).unwrap()
}

impl Application {
    pub fn new(tuned: bool) -> Self {
        let adapter = adapter();
        let plain = wgpu::DeviceDescriptor::default();
        let descriptor = if tuned { wgpu30::device_descriptor(&adapter, plain) } else { plain };
        let (raw, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let (errors, losses) = (Arc::clone(&heard), Arc::clone(&heard));
        raw.on_uncaptured_error(Arc::new(move |error| errors.lock().unwrap().push(error.to_string())));
        raw.set_device_lost_callback(move |reason, _| {
            losses.lock().unwrap().push(format!("lost: {reason:?}"))
        });
        let device =
            wgpu30::share_with(&raw, &queue, &builder().specialization(Specialization::Never)).unwrap();
        Self { raw, queue, device, heard }
    }

    pub fn buffer<T: bytemuck::NoUninit>(&self, values: &[T]) -> wgpu::Buffer {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST;
        let contents = bytemuck::cast_slice(values);
        self.raw.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.raw.create_command_encoder(&Default::default())
    }

    /// Has `fill` copy `size` bytes into a buffer, and waits for them, without tensor8.
    pub fn fetch(&self, size: u64, fill: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer)) -> Vec<u8> {
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        });
        let mut encoder = self.encoder();
        fill(&mut encoder, &staging);
        self.queue.submit([encoder.finish()]);
        let (sender, mapped) = std::sync::mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| sender.send(result).unwrap());
        self.raw.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        mapped.recv().unwrap().unwrap();
        staging.get_mapped_range(..).unwrap().to_vec()
    }

    pub fn read<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer, count: usize) -> Vec<T> {
        let size = buffer.size();
        let bytes =
            self.fetch(size, |encoder, staging| encoder.copy_buffer_to_buffer(buffer, 0, staging, 0, size));
        bytemuck::pod_collect_to_vec(&bytes[..count * size_of::<T>()])
    }
}

/// Swaps the two channels of `[1, 2, 1, 2]` and doubles them. The result is channels-last `u8`.
pub fn layer(x: &Tensor) -> tensor8::Result<Tensor> {
    let weights = tensor(x.device(), &[0i8, 2, 2, 0], [2, 2, 1, 1]);
    x.quantize(Quant::i8(1.0, 0))?.conv2d(&weights, &Conv2d::new().output(Quant::u8(1.0, 0)))
}

/// Runs a test on a default device and on one that asked for what tensor8 wants. No handler may hear a thing.
pub fn in_applications(test: impl Fn(&Application)) {
    static APPLICATIONS: LazyLock<[Application; 2]> = LazyLock::new(|| [false, true].map(Application::new));
    for application in &*APPLICATIONS {
        println!("on {:?}", application.device);
        test(application);
        assert_eq!(*application.heard.lock().unwrap(), [""; 0]);
        assert_eq!(tensor8::internals::unlisted_variants(&application.device), [""; 0]);
    }
}
