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
pub(crate) mod params;
mod pipeline;
mod read;
mod replay;
pub(crate) mod shader;
mod stream;
mod timer;

use std::sync::{Arc, Mutex};

pub use adapter::Adapter;
pub(crate) use adapter::{Options, adapters};
pub(crate) use buffer::{BINDING_ALIGNMENT, Buffer};
pub(crate) use cache::CacheFolder;
pub use caps::Path;
pub(crate) use caps::{Caps, MatrixUnits};
pub use pipeline::Specialization;
pub(crate) use replay::Replay;
pub(crate) use stream::{Dispatch, Mode, Step, Stream};

use crate::{error::Result, lock::lock, memo::Memo};

/// An open device and everything that tensor8 keeps on it.
pub(crate) struct Gpu {
    pub caps: Caps,
    pub adapter: wgpu::AdapterInfo,
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: fault::Faults,
    pool: Arc<buffer::Pool>,
    constants: Memo<Vec<u8>, Buffer>,
    pub pipelines: pipeline::Pipelines,
    batch: Mutex<batch::Batch>,
    _open: lifecycle::KeepOpen,
}

impl Gpu {
    /// Quantization tables that stay on the device after their tensors are gone.
    const CONSTANTS_KEPT: usize = 1024;

    pub fn open(options: &Options) -> Result<Self> {
        let (device, queue, caps) = adapter::open(options)?;
        let open = lifecycle::KeepOpen::new(&device, &queue);
        let faults = fault::Faults::watch(&device);
        let compiler = compile::Compiler {
            cache: cache::DiskCache::open(&device, &faults, &options.cache),
            push_constant_bytes: caps.push_constant_bytes,
            faults: faults.clone(),
            device: device.clone(),
            _open: open.clone(),
        };
        Ok(Self {
            caps,
            adapter: device.adapter_info(),
            faults,
            pool: Arc::new(buffer::Pool::new(options.poison, open.clone())),
            constants: Memo::new(Self::CONSTANTS_KEPT),
            pipelines: pipeline::Pipelines::new(compiler, options.specialization),
            batch: Mutex::default(),
            device,
            queue,
            _open: open,
        })
    }

    #[cfg(feature = "__internals")]
    pub fn destroy(&self) {
        self.device.destroy();
    }
}
