//! The kernels on packed matrices, and their variants.

use crate::{
    gpu::{
        Caps,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    kernel::{half_tile::HalfTile, reduce::team_file},
    op::packed::{Codes, Matrix, Scales, UNIT},
};

params! {
    pub(super) struct Params {
        pushed count: u32,
        pushed weight_rows: u32,
        fixed columns: u32,
        fixed block_units: u32,
        fixed flags: u32,
        fixed lanes: u32,
        pushed epsilon: f32,
        pushed first_row: u32,
        pushed table_rows: u32,
    }
}

impl Params {
    pub fn new(matrix: &Matrix, count: usize) -> Self {
        Self {
            count: count as u32,
            weight_rows: matrix.rows as u32,
            columns: matrix.columns as u32,
            block_units: (matrix.form.block / UNIT) as u32,
            flags: 0,
            lanes: 0,
            epsilon: 0.0,
            first_row: 0,
            table_rows: 0,
        }
    }
}

params! {
    pub(super) struct NarrowParams {
        pushed rows: u32,
        pushed quads: u32,
        pushed normalizes: u32,
        pushed has_weight: u32,
        pushed epsilon: f32,
    }
}

/// The kernel of a product with these files of its own.
macro_rules! product {
    ($name:literal, $($file:literal),+) => {
        Kernel {
            name: $name,
            code: Code::Wgsl(&[wgsl!("packed/scales"), wgsl!("packed/epilogue"), $(wgsl!($file),)+]),
            bindings: &[Read, Read, Read, Read, Read, Read, Write],
            params: Params::block,
        }
    };
}

static VECTOR: Kernel = product!("packed_vector", "reduce/team", "packed/vector");
static TILED: Kernel = product!("packed_tiled", "packed/tiled");
pub(super) static MATRIX: Kernel = product!("packed_matrix", "matrix/tile", "packed/matrix");
static GATHER: Kernel = Kernel {
    name: "packed_gather",
    code: Code::Wgsl(&[wgsl!("packed/scales"), wgsl!("packed/gather")]),
    bindings: &[Read, Read, Read, Write],
    params: Params::block,
};
pub(super) static NARROW: Kernel = Kernel {
    name: "packed_narrow",
    code: Code::Wgsl(&[wgsl!("reduce/team"), wgsl!("packed/narrow")]),
    bindings: &[Read, Read, Write, Write],
    params: NarrowParams::block,
};

/// The kernels that read a packed matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    Vector { subgroups: bool },
    Tiled,
    Matrix(HalfTile),
    Gather,
}

impl Reader {
    pub fn variant(self, codes: Codes, scales: Scales) -> Variant {
        let variant = match self {
            Self::Vector { subgroups } => VECTOR.variant().with(team_file(subgroups)),
            Self::Tiled => TILED.variant(),
            Self::Matrix(tile) => tile.configure(MATRIX.variant()),
            Self::Gather => GATHER.variant(),
        };
        let variant = variant.constant("SCALES", scales as u32);
        match codes {
            Codes::Nibbles => variant.with(wgsl!("packed/nibbles")),
            Codes::Bytes => variant.with(wgsl!("packed/bytes")),
            Codes::F16 | Codes::Bf16 => {
                variant.with(wgsl!("packed/halves")).constant("BRAIN_FLOAT", codes == Codes::Bf16)
            }
            Codes::F32 => variant.with(wgsl!("packed/floats")),
        }
    }
}

/// Whether weights with these codes fit the range of `f16`, and lose little precision in it.
pub(super) fn suits_matrix_units(codes: Codes) -> bool {
    !matches!(codes, Codes::Bf16 | Codes::F32)
}

pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let scaled = [Scales::Half, Scales::HalfPair, Scales::Table];
    let integers =
        [Codes::Nibbles, Codes::Bytes].into_iter().flat_map(|codes| scaled.map(|scales| (codes, scales)));
    let integers = integers.chain([(Codes::Nibbles, Scales::HalfAndBits)]);
    let mut variants = vec![NARROW.variant()];
    for (codes, scales) in
        integers.chain([Codes::F16, Codes::Bf16, Codes::F32].map(|codes| (codes, Scales::None)))
    {
        let plain = [
            Reader::Vector { subgroups: false },
            Reader::Vector { subgroups: true },
            Reader::Tiled,
            Reader::Gather,
        ];
        let tiles = HalfTile::all(caps).filter(|_| suits_matrix_units(codes)).map(Reader::Matrix);
        variants.extend(plain.into_iter().chain(tiles).map(|reader| reader.variant(codes, scales)));
    }
    variants
}
