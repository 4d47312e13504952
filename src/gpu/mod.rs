//! The only code that calls wgpu. Each folder owns its state, and imports only from those above it in this list.
//!
//! | Folder | Owner | Job |
//! |---|---|---|
//! | `shader` | | Kernels, their variants and their parameter blocks |
//! | `device` | `Context` | Opens a device, learns what it can do, and turns its faults into errors |
//! | `memory` | `Memory` | Buffers, staging buffers and bind groups |
//! | `pipeline` | `Pipelines` | Compiles and caches pipelines |
//! | `queue` | `Queue` | Batches dispatches, submits them, and moves data to and from the host |
//! | `replay` | `Replayer` | Runs a program's dispatches again and again |
//!
//! [`Gpu`] puts them together, and kernels reach it through a [`Stream`].

mod device;
mod handle;
mod memory;
mod options;
mod pipeline;
mod queue;
mod replay;
pub(crate) mod shader;
mod stream;

#[cfg(feature = "__internals")]
pub(crate) use device::hooks;
#[cfg(any(test, feature = "__internals"))]
pub(crate) use device::simulated;
pub use device::{adapter::Adapter, caps::ShaderPath};
pub(crate) use device::{
    adapter::adapters,
    caps::{Caps, MatrixUnits, WgslMatrices},
    request::request,
};
pub(crate) use handle::Gpu;
pub(crate) use memory::buffer::{ALIGNMENT, BINDING_ALIGNMENT, Buffer};
pub(crate) use options::Options;
pub use pipeline::Specialization;
pub(crate) use pipeline::cache_file::CacheFolder;
pub(crate) use queue::{download::Download, step::Step, texture};
pub(crate) use replay::program::Replay;
pub(crate) use shader::params;
pub(crate) use stream::{Dispatch, Mode, Stream};
