//! The only code that calls wgpu: adapters, buffers, pipelines and the batch of pending work.

mod adapter;
mod batch;
mod buffer;
mod caps;
mod fault;
pub(crate) mod native;
pub(crate) mod params;
mod pipeline;
mod read;
pub(crate) mod shader;
mod timer;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use adapter::Options;
pub(crate) use batch::Dispatch;
pub(crate) use buffer::{BINDING_ALIGNMENT, Buffer};
pub use caps::Path;
pub(crate) use caps::{Caps, MatrixUnits};
pub use pipeline::Specialization;

use crate::error::Result;

/// An open device and everything that tensor8 keeps on it.
pub(crate) struct Gpu {
    pub caps: Caps,
    pub adapter: wgpu::AdapterInfo,
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: fault::Faults,
    pool: Arc<buffer::Pool>,
    constants: buffer::Memo<Vec<u8>>,
    pipelines: pipeline::Pipelines,
    batch: Mutex<batch::Batch>,
}

impl Gpu {
    /// Quantization tables that stay on the device after their tensors are gone.
    const CONSTANTS_KEPT: usize = 1024;

    pub fn open(options: &Options) -> Result<Self> {
        let (device, queue, caps) = adapter::open(options)?;
        Ok(Self {
            caps,
            adapter: device.adapter_info(),
            faults: fault::Faults::watch(&device),
            pool: Arc::new(buffer::Pool::new(options.poison)),
            constants: buffer::Memo::new(Self::CONSTANTS_KEPT),
            pipelines: pipeline::Pipelines::new(options.specialization),
            batch: Mutex::default(),
            device,
            queue,
        })
    }
}

/// Locks past poisoning: the guarded caches and lists are whole between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
