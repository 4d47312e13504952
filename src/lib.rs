//! Int8 tensors on any GPU, through [wgpu](https://wgpu.rs).
//!
//! ```
//! use tensor8::{Conv2d, Device, Quant, Tensor};
//!
//! let device = Device::new()?;
//! let image = Tensor::from_slice(&device, &[0.5f32; 3 * 32 * 32], [1, 3, 32, 32])?;
//! let weights = Tensor::from_slice(&device, &[0.25f32; 8 * 3 * 3 * 3], [8, 3, 3, 3])?;
//!
//! let x = image.quantize(Quant::i8(0.01, -14))?;
//! let w = weights.quantize_per_channel()?;
//! let y = x.conv2d(&w, &Conv2d::new().stride(2).relu().output(Quant::u8(0.125, 0)))?;
//!
//! assert_eq!(y.shape(), [1, 8, 15, 15]);
//! assert_eq!(y.to_vec::<u8>()?[0], 27); // 27 * 0.5 * 0.25 / 0.125
//! # Ok::<(), tensor8::Error>(())
//! ```
//!
//! - A [`Tensor`] is immutable, cheap to clone, and lives on a [`Device`]. Operations queue work and return
//!   at once; only reading waits for the GPU.
//! - Shapes are PyTorch's: `[batch, channels, height, width]`.
//! - *Q8* means `i8` or `u8` values with a scale and a zero point. Such a tensor carries them as its [`Quant`], and
//!   stands for the reals `(q - zero_point) * scale`.
//! - A [`Program`] is a function over tensors that is traced once, fused, and replayed.
//! - The `onnx` module, a default feature, runs ONNX files as such programs.
//! - [`Weights`], [`State`], [`Rotary`] and [`Sampling`] are the parts of a language model. The feature `gguf` reads
//!   their files.
//! - A [`Kernel`] is a WGSL shader of your own, which runs as any operation does.
//! - [`wgpu30`] shares a device, buffers, textures and command encoders with a host application.
//! - The features `ort`, `ndarray` and `image` add a module each, for the crate of that name.
//! - Integer results are the same bytes on every device and [`ShaderPath`]. Float results may differ in their
//!   last bits.

mod dtype;
mod error;
#[cfg(feature = "gguf")]
pub mod gguf;
mod gpu;
#[cfg(feature = "image")]
pub mod image25;
#[cfg(feature = "__internals")]
#[doc(hidden)]
pub mod internals;
mod kernel;
mod lock;
mod lru;
#[cfg(feature = "ndarray")]
pub mod ndarray17;
#[cfg(feature = "onnx")]
pub mod onnx;
mod op;
#[cfg(feature = "ort")]
pub mod ort;
mod plan;
mod platform;
mod runtime;
mod safetensors;
mod shape;
mod stored;
mod tensor;
pub mod wgpu30;

pub use half::f16;

pub use crate::{
    dtype::{DType, Element},
    error::{Error, ErrorKind, Result},
    gpu::{Adapter, ShaderPath, Specialization},
    op::{
        conv::ConvAlgorithm,
        reduce::Axes,
        resize::{Alignment, Interpolation},
        state::Pairing,
        window::PerAxis,
    },
    runtime::{
        ProgramMemory,
        profile::{DispatchProfile, Profile},
    },
    safetensors::Safetensors,
    stored::StoredTensor,
    tensor::{
        Tensor,
        add::Addition,
        arrange::Padding,
        attention::Attention,
        calibrate::Calibrator,
        conv::{Conv, Conv1d, Conv2d, Conv3d},
        custom::Kernel,
        device::{Device, DeviceBuilder},
        elementwise::Operand,
        matmul::Linear,
        normalize::Norm,
        patches::{Patches, Patches1d, Patches2d, Patches3d},
        pool::{Pool, Pool1d, Pool2d, Pool3d},
        program::{Program, ProgramBuilder, ProgramOutputs},
        projection::Projection,
        quant::Quant,
        read::Readback,
        resize::Resize,
        rotary::Rotary,
        sample::Sampling,
        spec::Spec,
        state::State,
        weights::{Weights, format::WeightFormat},
    },
};

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
