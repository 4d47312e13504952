//! The attention kernels, and their variants.

use crate::{
    dtype::DType::{self, F16, F32},
    gpu::{
        Caps, WgslMatrices,
        params::{Params as _, UVec4, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    kernel::half_tile::with_matrices,
};

static PLAIN: Kernel = Kernel {
    name: "attention",
    code: Code::Wgsl(&[wgsl!("attention/common"), wgsl!("attention/plain")]),
    bindings: &[Read, Read, Read, Read, Read, Write],
    params: Params::block,
};
pub(super) static MATRIX: Kernel = Kernel {
    name: "attention_matrix",
    code: Code::Wgsl(&[wgsl!("attention/common"), wgsl!("attention/matrix")]),
    bindings: &[Read, Read, Read, Read, Read, Write],
    params: Params::block,
};

params! {
    pub(super) struct Params {
        pushed q_strides: UVec4,
        pushed k_strides: UVec4,
        pushed v_strides: UVec4,
        pushed mask_strides: UVec4,
        pushed mask_start: u32,
        pushed batches: u32,
        pushed heads: u32,
        pushed group: u32,
        pushed queries: u32,
        pushed keys: u32,
        fixed key_quads: u32,
        fixed value_quads: u32,
        pushed scale: f32,
        pushed lookahead: i32,
        fixed mask_form: u32,
        fixed has_length: u32,
        pushed undefined_rows: u32,
    }
}

/// The numbers of slices, each of which is the features that a workgroup sums at once.
const SLICES: [usize; 3] = [1, 2, 4];
/// As in both shaders.
const THREADS: u32 = 128;

/// A kernel, with its slices.
#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Plain(usize),
    Matrix(usize, WgslMatrices),
}

impl Algorithm {
    /// For values with this many features.
    pub fn plain(features: usize) -> Self {
        Self::Plain(features.div_ceil(64).next_power_of_two())
    }

    /// For these types of the queries and of the keys, where keys and values have at most this many features. `None` if the
    /// device cannot run it.
    pub fn matrix(caps: &Caps, [x, keys]: [DType; 2], features: usize) -> Option<Self> {
        // Keys of `f32` would have to be split into two `f16` as well, which on an H100 is slower than the plain kernel.
        let slices = SLICES.into_iter().find(|slices| keys == F16 && 32 * slices >= features)?;
        // The sizes of the shader's arrays. An `f32` takes two halves.
        let (rows, weights) = (32 * (32 * slices + 8), 64 * 40);
        let bytes = (rows.max(weights) + rows) * x.size_in_bytes() + 4 * (weights + 64);
        let units = caps.wgsl_matrices.filter(|units| units.largest_subgroup <= THREADS)?;
        (bytes <= caps.workgroup_bytes as usize).then_some(Self::Matrix(slices, units))
    }

    /// The queries of a workgroup.
    pub fn tile(self) -> usize {
        if let Self::Plain(_) = self { 32 } else { 64 }
    }

    pub fn variant(self, [x, keys]: [DType; 2]) -> Variant {
        let (variant, slices) = match self {
            Self::Plain(slices) => (PLAIN.variant(), slices),
            Self::Matrix(slices, units) => {
                let variant = with_matrices(MATRIX.variant(), units);
                (variant.constant("SUBGROUPS", THREADS / units.largest_subgroup), slices)
            }
        };
        variant.element("x", x).element("k", keys).constant("SLICES", slices as u32)
    }
}

pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let of_types = |types: [DType; 2]| {
        let on_matrices =
            SLICES.into_iter().filter_map(move |slices| Algorithm::matrix(caps, types, 32 * slices));
        SLICES
            .map(Algorithm::Plain)
            .into_iter()
            .chain(on_matrices)
            .map(move |algorithm| algorithm.variant(types))
    };
    [[F32; 2], [F16; 2], [F32, F16]].into_iter().flat_map(of_types).collect()
}
