//! The only code that calls wgpu: adapters, buffers, pipelines and the batch of pending work.

mod adapter;
mod background;
mod batch;
mod buffer;
mod cache;
mod caps;
mod compile;
mod fault;
mod lifecycle;
pub(crate) mod native;
mod notes;
pub(crate) mod params;
mod pipeline;
mod progress;
mod race;
mod read;
mod record;
mod replay;
mod request;
pub(crate) mod shader;
#[cfg(any(test, feature = "__internals"))]
pub(crate) mod simulated;
mod stream;
pub(crate) mod texture;
mod timer;
pub(crate) mod trial;
mod trust;
mod wake;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

pub use adapter::Adapter;
pub(crate) use adapter::{Options, adapters};
pub(crate) use buffer::{ALIGNMENT, BINDING_ALIGNMENT, Buffer};
pub(crate) use cache::CacheFolder;
pub use caps::ShaderPath;
pub(crate) use caps::{Caps, MatrixUnits};
pub use pipeline::Specialization;
pub(crate) use read::Download;
pub(crate) use replay::Replay;
pub(crate) use request::request;
pub(crate) use stream::{Dispatch, Mode, Step, Stream};

use crate::{error::Result, lock::lock, lru::LruCache};

/// An open device and everything that tensor8 keeps on it.
pub(crate) struct Gpu {
    pub caps: Caps,
    pub adapter: wgpu::AdapterInfo,
    /// Whether a host application opened the device, and works on it too.
    shared: bool,
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: fault::Faults,
    progress: progress::Progress,
    pub trust: Arc<trust::Trust>,
    /// The autotuner's choices, if it is on.
    pub winners: Option<notes::Notes>,
    pool: Arc<buffer::Pool>,
    constants: LruCache<Vec<u8>, Buffer>,
    pub pipelines: pipeline::Pipelines,
    batch: Mutex<batch::Batch>,
    /// Holds a batch's parameter blocks that are not pushed. Submissions are ordered, so one buffer serves all.
    uniforms: wgpu::Buffer,
    waiters: Arc<Mutex<wake::Waiters>>,
    open: lifecycle::KeepOpen,
}

impl Gpu {
    /// Quantization tables that stay on the device after their tensors are gone.
    const CONSTANTS_KEPT: usize = 1024;
    const TUNING_FORMAT: u32 = 1;

    pub fn open(options: &Options) -> Result<Self> {
        let (device, queue) = adapter::open(options)?;
        Self::new(device, queue, options, false)
    }

    pub fn share(device: &wgpu::Device, queue: &wgpu::Queue, options: &Options) -> Result<Self> {
        Self::new(device.clone(), queue.clone(), options, true)
    }

    fn new(device: wgpu::Device, queue: wgpu::Queue, options: &Options, shared: bool) -> Result<Self> {
        let open = lifecycle::KeepOpen::new(&device, &queue);
        let (caps, adapter) = (request::caps(&device, options)?, device.adapter_info());
        log::info!("using {} ({}) on the {} path", adapter.name, adapter.backend, caps.path);
        let faults = fault::Faults::new(&device);
        if !shared {
            faults.watch();
        }
        let trial = &options.trial;
        let trust = Arc::new(trust::Trust::new(&adapter, &options.cache, trial.untested));
        let patience = trial.patience.unwrap_or(Duration::from_secs(if caps.software { 1800 } else { 60 }));
        let (autotune, has_clock) =
            (options.autotunes()?, device.features().contains(wgpu::Features::TIMESTAMP_QUERY));
        if autotune && !has_clock {
            log::warn!("{} has no timestamp queries, so nothing is tuned", adapter.name);
        }
        let winners = (autotune && has_clock)
            .then(|| notes::Notes::open(options.cache.file("tuning", "txt", Self::TUNING_FORMAT, &adapter)));
        let compiler = compile::Compiler {
            trust: Arc::clone(&trust),
            trial: trial.clone(),
            cache: cache::DiskCache::open(&device, &faults, &options.cache),
            push_constant_bytes: caps.push_constant_bytes,
            shuns_uniforms: compile::leaks_on_uniforms(&adapter),
            faults: faults.clone(),
            device: device.clone(),
            _open: open.clone(),
        };
        Ok(Self {
            pool: Arc::new(buffer::Pool::new(trial, caps.binding_bytes, open.clone())),
            uniforms: batch::create_uniforms(&faults, batch::MAX_DISPATCHES)?,
            caps,
            adapter,
            shared,
            faults,
            progress: progress::Progress::new(patience),
            trust,
            winners,
            constants: LruCache::new(Self::CONSTANTS_KEPT),
            pipelines: pipeline::Pipelines::new(compiler, options.specialization),
            batch: Mutex::default(),
            waiters: Arc::default(),
            device,
            queue,
            open,
        })
    }

    pub fn handles(&self) -> Result<(wgpu::Device, wgpu::Queue)> {
        self.faults.check().map(|()| (self.device.clone(), self.queue.clone()))
    }

    #[cfg(feature = "__internals")]
    pub fn destroy(&self) {
        self.device.destroy();
    }

    #[cfg(feature = "__internals")]
    pub fn submissions(&self) -> u64 {
        self.progress.submitted.load(std::sync::atomic::Ordering::Relaxed)
    }
}
