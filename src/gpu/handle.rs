//! An open device with all of its parts, and the few operations that need several of them.

use std::sync::Arc;

use super::{
    device::{Context, Request, caps::Caps},
    memory::{Memory, buffer::Buffer},
    options::Options,
    pipeline::{Pipelines, key_value::KeyValueFile},
    queue::{Queue, download::Download, step::Step},
    replay::Replayer,
};
use crate::{error::Result, platform::IS_BROWSER};

const TUNING_FORMAT: u32 = 1;

pub(crate) struct Gpu {
    pub caps: Caps,
    /// The autotuner's choices, if it is on.
    pub tuning: Option<KeyValueFile>,
    pub replayer: Replayer,
    pub queue: Arc<Queue>,
    pub pipelines: Arc<Pipelines>,
    pub memory: Arc<Memory>,
    pub context: Arc<Context>,
}

impl Gpu {
    pub fn open(options: &Options) -> Result<Self> {
        Self::new(Context::open(&device_request(options)?)?, options)
    }

    pub async fn open_async(options: &Options) -> Result<Self> {
        Self::new(Context::open_async(&device_request(options)?).await?, options)
    }

    /// Works on a device that the host application has opened.
    pub fn share(device: &wgpu::Device, queue: &wgpu::Queue, options: &Options) -> Result<Self> {
        Self::new(Context::share(device, queue, &device_request(options)?)?, options)
    }

    fn new(context: Arc<Context>, options: &Options) -> Result<Self> {
        // Tuning waits for the device.
        let (adapter, autotune) = (&context.adapter, options.autotunes()? && !IS_BROWSER);
        if autotune && !context.has_timestamps() {
            log::warn!("{} has no timestamp queries, so nothing is tuned", adapter.name);
        }
        let tuning = (autotune && context.has_timestamps())
            .then(|| KeyValueFile::open(options.cache.file("tuning", "txt", TUNING_FORMAT, adapter)));
        let memory = Memory::new(&context);
        let pipelines = Arc::new(Pipelines::new(&context, options.specialization, &options.cache));
        let queue = Arc::new(Queue::new(&context, &memory));
        let replayer = Replayer::new(&queue, &pipelines);
        Ok(Self { caps: context.caps.clone(), tuning, replayer, queue, pipelines, memory, context })
    }

    /// Queues a dispatch on real buffers, and returns the name of its pipeline.
    pub fn enqueue(&self, step: &Step) -> Result<Arc<str>> {
        let pipeline = self.pipelines.get(&step.key)?.best();
        self.queue.enqueue(step, &pipeline)?;
        Ok(Arc::clone(&pipeline.name))
    }

    /// Submits all queued work and waits for it.
    pub fn finish(&self) -> Result<()> {
        self.queue.finish().map(|()| self.pipelines.start_background())
    }

    /// Waits for a download, and hands its bytes to `take`.
    pub fn collect<T>(&self, download: &Download, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.queue.collect(download, take).inspect(|_| self.pipelines.start_background())
    }

    /// The first `count` values of a buffer, once all queued work is done.
    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer, count: usize) -> Result<Vec<T>> {
        let download = self.queue.download(buffer)?;
        self.collect(&download, |bytes| bytemuck::pod_collect_to_vec(&bytes[..count * size_of::<T>()]))
    }

    /// Frees all memory that no tensor and no program uses.
    pub fn trim(&self) -> Result<()> {
        // Staging buffers return to their pool when the work that uses them is done.
        if IS_BROWSER { self.queue.flush() } else { self.queue.finish() }?;
        self.queue.forget_constants();
        self.memory.trim();
        Ok(())
    }
}

fn device_request(options: &Options) -> Result<Request> {
    Ok(Request {
        max_path: options.path_cap()?,
        adapter_name: options.adapter_name.clone(),
        #[cfg(feature = "__internals")]
        hooks: options.hooks.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_panic_in_wgpu_loses_the_device() {
        let gpu = Gpu::open(&Options::default()).unwrap();
        let (buffer, faults) = (gpu.queue.constant(&[1, 2, 3, 4]).unwrap(), &gpu.context.faults);
        let error = faults.guarded(format_args!("poll"), || panic!("parent device is lost")).unwrap_err();
        assert!(error.to_string().contains("parent device is lost"), "{error}");
        assert_eq!(gpu.read::<u8>(&buffer, 4).unwrap_err().kind(), ErrorKind::DeviceLost);
    }
}
