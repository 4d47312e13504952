//! The kernels of the matrix product, and their variants.

use crate::{
    gpu::{
        Caps,
        params::{UVec3, UVec4, params},
        shader::{Variant, wgsl},
    },
    kernel::gemm::{
        algorithm::Algorithm,
        shaders::{GemmParams, Kernels, Loads, Types, kernel, kernels},
    },
};

/// The axes of the batch. `wgsl/matmul/geometry.wgsl` has the same numbers.
pub(super) enum Batch {
    None,
    /// One axis, with a matrix of weights for each position.
    OfMatrices,
    Any,
}

params! {
    pub(super) struct Sides {
        pushed sizes: UVec3,
        pushed rows: u32,
        pushed left: UVec4,
        pushed right: UVec4,
        fixed column_stride: u32,
        pushed left_step: u32,
        pushed right_step: u32,
        fixed gathered: u32,
        pushed entries: u32,
        fixed batch: u32,
    }
}

params! {
    pub(super) struct Params {
        fixed sides: Sides,
        fixed gemm: GemmParams,
    }
}

pub(super) static KERNELS: Kernels = kernels!("matmul", [], variant, |variant, _| variant);

fn variant(algorithm: Algorithm, types: Types) -> Variant {
    KERNELS.common_variant(algorithm, types).constant("IRREGULAR", types.loads == Loads::Irregular)
}

/// Every variant, with the tiles that these capabilities allow.
pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    KERNELS.variants(caps, &[], &[Loads::Whole, Loads::Irregular])
}
