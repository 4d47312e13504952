//! The kernels of the matrix product, and their variants.

use crate::{
    dtype::DType::{F32, I8},
    gpu::{
        Caps, Stream,
        params::{Params as _, UVec3, UVec4, params},
        shader::{
            Access::{Read, ReadWrite, Write},
            Kernel, Variant, spirv_code, wgsl,
        },
    },
    kernel::gemm::{
        algorithm::{Algorithm, Plan},
        operands::Operands,
        shaders::{ANY_GATE, GemmParams, Kernels, Loads, Types, kernel, kernels},
        tile::MatrixTile,
    },
    op::layer::PostOp,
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
/// The kernel for bytes on matrix units, with the range of its results in place of the residual.
static WITH_RANGE: Kernel = Kernel {
    name: "matmul_matrix_with_range",
    code: spirv_code!("matmul_matrix_with_range"),
    bindings: &[Read, Read, Read, Read, ReadWrite, Write],
    params: Params::block,
};
const LOADS: [Loads; 2] = [Loads::Whole, Loads::Irregular];

/// Whether a plan's kernel can find the range of its results.
pub(super) fn can_measure(stream: &Stream, plan: Plan, operands: &Operands<'_>) -> bool {
    matches!(plan, Plan { algorithm: Algorithm::Matrix(_), splits: 1 })
        && operands.x.dtype.is_byte()
        && operands.residual.is_none()
        && stream.caps.subgroups
        && !stream.pipelines.self_tests.is_rejected(WITH_RANGE.name)
}

fn variant(algorithm: Algorithm, types: Types) -> Variant {
    let mut variant = KERNELS.common_variant(algorithm, types);
    if types.measures {
        variant.kernel = &WITH_RANGE;
    }
    variant.constant("IRREGULAR", types.loads == Loads::Irregular)
}

/// Every variant, with the tiles that these capabilities allow.
pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let mut variants = KERNELS.variants(caps, &[], &LOADS);
    for (loads, asymmetric) in LOADS.into_iter().flat_map(|loads| [(loads, false), (loads, true)]) {
        for post_op in [PostOp::None, ANY_GATE] {
            let types = Types { x: I8, weights: I8, y: F32, loads, asymmetric, post_op, measures: true };
            variants.extend(
                MatrixTile::all(caps, caps.matrix).map(|tile| variant(Algorithm::Matrix(tile), types)),
            );
        }
    }
    variants
}
