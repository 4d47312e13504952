//! From checked operations to dispatches: layouts, the choice of kernel, and its parameters.

mod add;
pub(crate) mod array;
pub(crate) mod attention;
mod clear;
pub(crate) mod concat;
pub(crate) mod conv;
mod convert;
mod copy;
mod custom;
mod dynamic;
pub(crate) mod encoding;
mod gather;
pub(crate) mod gemm;
mod global_mean;
mod half_tile;
#[cfg(feature = "onnx")]
mod histogram;
mod map;
pub(crate) mod matmul;
mod measure;
mod normalize;
mod packed;
mod patches;
mod pool;
mod quant;
#[cfg(feature = "onnx")]
mod recurrent;
mod reduce;
pub(crate) mod relayout;
mod sample;
mod split;
mod state;
#[cfg(feature = "onnx")]
mod suppress;
pub(crate) mod texture;
mod topk;
pub(crate) mod transfer;
pub(crate) mod variants;
mod view;
mod whole;
mod window;

use crate::dtype::DType;
pub(crate) use split::{run, run_into};

/// The workgroup size of every kernel that is not tiled: `WORKGROUP` in the shaders.
const WORKGROUP: usize = 256;

/// Every element type that a shader can see.
const STORED_TYPES: [DType; 4] = [DType::F32, DType::F16, DType::I8, DType::I32];
const FLOAT_TYPES: [DType; 2] = [DType::F32, DType::F16];

/// The workgroups that hold this many invocations.
fn workgroups_for(invocations: usize) -> usize {
    invocations.div_ceil(WORKGROUP)
}
