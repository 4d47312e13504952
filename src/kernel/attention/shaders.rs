//! The attention kernels, and their variants.

use crate::{
    dtype::DType::{self, F16, F32},
    gpu::{
        Caps, MatrixUnits, WgslMatrices,
        params::{Params as _, UVec4, params},
        shader::{
            Access::{Read, ReadWrite, Write},
            Code, Kernel, Variant, spirv_code, wgsl,
        },
    },
    kernel::{
        half_tile::with_matrices,
        measure::{Measurable, measurable},
    },
};

static PLAIN: Kernel = Kernel {
    name: "attention",
    code: Code::Wgsl(&[wgsl!("attention/common"), wgsl!("attention/plain")]),
    bindings: &[Read, Read, Read, Read, Read, Write],
    params: Params::block,
};
static SHORT: Measurable = measurable!(
    "attention_short",
    Code::Wgsl(&[wgsl!("attention/common"), wgsl!("attention/short")]),
    [Read, Read, Read, Read, Read],
    Params::block
);
pub(super) static MATRIX: Kernel = Kernel {
    name: "attention_matrix",
    code: Code::Wgsl(&[wgsl!("attention/common"), wgsl!("attention/matrix")]),
    bindings: &[Read, Read, Read, Read, Read, Write],
    params: Params::block,
};
/// Its last binding is the range of its results.
pub(super) static SPIRV: Kernel = Kernel {
    name: "attention_matrix_spirv",
    code: spirv_code!("attention_matrix_spirv"),
    bindings: &[Read, Read, Read, Read, Read, Write, ReadWrite],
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
        pushed zero: u32,
    }
}

/// The numbers of slices, each of which is the features that a workgroup sums at once.
const SLICES: [usize; 3] = [1, 2, 4];
/// As in the WGSL shaders.
const THREADS: u32 = 128;
/// As in the SPIR-V shader.
const SUBGROUPS: u32 = 4;
/// As in `wgsl/attention/short.wgsl`.
const MOST_SHORT_KEYS: usize = 32;
const MOST_SHORT_FEATURES: usize = 64;

/// A kernel, with its slices.
#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Short,
    Plain(usize),
    Matrix(usize, WgslMatrices),
    /// With its invocations.
    Spirv(usize, MatrixUnits, u32),
}

impl Algorithm {
    /// For these types of the queries and of the keys, where keys and values have at most this many features. `None` if the
    /// kernel does not take those types, or cannot hold that many keys or features.
    pub fn short(types: [DType; 2], keys: usize, features: usize) -> Option<Self> {
        (types == [F32; 2] && keys <= MOST_SHORT_KEYS && features <= MOST_SHORT_FEATURES)
            .then_some(Self::Short)
    }

    /// For values with this many features.
    pub fn plain(features: usize) -> Self {
        Self::Plain(features.div_ceil(64).next_power_of_two())
    }

    /// For these types of the queries and of the keys, where keys and values have at most this many features. `None` if the
    /// device cannot run it.
    pub fn matrix(caps: &Caps, [x, keys]: [DType; 2], features: usize) -> Option<Self> {
        // Keys of `f32` would have to be split into two `f16` as well, which in WGSL is slower than the plain kernel.
        let slices = SLICES.into_iter().find(|slices| keys == F16 && 32 * slices >= features)?;
        // The sizes of the shader's arrays. An `f32` takes two halves.
        let (rows, weights) = (32 * (32 * slices + 8), 64 * 40);
        let bytes = (rows.max(weights) + rows) * x.size_in_bytes() + 4 * (weights + 64);
        let units = caps.wgsl_matrices.filter(|units| units.largest_subgroup <= THREADS)?;
        (bytes <= caps.workgroup_bytes as usize).then_some(Self::Matrix(slices, units))
    }

    /// As [`matrix`](Self::matrix), for the SPIR-V kernel, which takes only `f32`. With `helpers`, as many invocations again only
    /// load.
    pub fn spirv(caps: &Caps, features: usize, helpers: bool) -> Option<Self> {
        let slices = SLICES.into_iter().find(|slices| 32 * slices >= features)?;
        let units =
            caps.half_matrix.filter(|units| caps.half_sums && [units.n, units.k / 2] == [units.m; 2])?;
        // The invocations that load one row must lie in one subgroup, and each have a quad.
        let (keys, threads) =
            (tile_keys(slices, units), SUBGROUPS * units.largest_subgroup * (1 + u32::from(helpers)));
        let teams_fit = (1..=units.smallest_subgroup.min(8 * slices as u32)).contains(&(threads / keys));
        // The sizes of the shader's arrays.
        let rows = 2 * keys * ((32 * slices as u32 + 8) * 4 + 4);
        let bytes = rows + SUBGROUPS * units.m * (units.m + 4) * 4;
        let fits = teams_fit && threads <= caps.workgroup_threads && bytes <= caps.workgroup_bytes;
        fits.then_some(Self::Spirv(slices, units, threads))
    }

    /// The queries of a workgroup.
    pub fn tile(self) -> usize {
        match self {
            Self::Short => 8,
            Self::Plain(_) => 32,
            Self::Matrix(..) => 64,
            Self::Spirv(_, units, _) => (SUBGROUPS * units.m) as usize,
        }
    }

    /// Whether the kernel can find the range of its results.
    pub fn can_measure(self) -> bool {
        matches!(self, Self::Short | Self::Spirv(..))
    }

    pub fn variant(self, [x, keys]: [DType; 2], measures: bool) -> Variant {
        let (variant, slices) = match self {
            Self::Short => return SHORT.variant(measures).element("x", x).element("k", keys),
            Self::Spirv(slices, units, threads) => {
                return SPIRV
                    .variant()
                    .constant("THREADS", threads)
                    .constant("SIDE", units.m)
                    .constant("TILE_K", tile_keys(slices, units))
                    .constant("FEATURES", 32 * slices as u32)
                    .constant("MEASURES", measures);
            }
            Self::Plain(slices) => (PLAIN.variant(), slices),
            Self::Matrix(slices, units) => {
                let variant = with_matrices(MATRIX.variant(), units);
                (variant.constant("SUBGROUPS", THREADS / units.largest_subgroup), slices)
            }
        };
        variant.element("x", x).element("k", keys).constant("SLICES", slices as u32)
    }
}

/// The keys in a tile of the SPIR-V kernel. Long rows leave registers for fewer.
fn tile_keys(slices: usize, units: MatrixUnits) -> u32 {
    units.m * if slices > 2 { 1 } else { 2 }
}

pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let mut variants = Vec::from([false, true].map(|measures| Algorithm::Short.variant([F32; 2], measures)));
    for slices in SLICES {
        for types in [[F32; 2], [F16; 2], [F32, F16]] {
            let in_wgsl =
                [Algorithm::Plain(slices)].into_iter().chain(Algorithm::matrix(caps, types, 32 * slices));
            variants.extend(in_wgsl.map(|algorithm| algorithm.variant(types, false)));
        }
        for spirv in
            [false, true].into_iter().filter_map(|helpers| Algorithm::spirv(caps, 32 * slices, helpers))
        {
            variants.extend([false, true].map(|measures| spirv.variant([F32; 2], measures)));
        }
    }
    variants
}
