//! Matrices that stay packed on the device, and the products and gathers that decode them.

use crate::{error::Result, shape::Shape};

/// Kernels decode this many neighbouring weights of a row at once, and call them a *unit*. A row is padded to whole
/// units, and a block of weights that share a scale is a whole number of them.
pub(crate) const UNIT: usize = 16;

/// How each weight is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codes {
    /// 0 to 15. Neighbours share a byte, the first in its low bits.
    Nibbles,
    /// -128 to 127.
    Bytes,
    F16,
    Bf16,
    F32,
}

impl Codes {
    pub fn unit_bytes(self) -> usize {
        match self {
            Self::Nibbles => UNIT / 2,
            Self::Bytes => UNIT,
            Self::F16 | Self::Bf16 => 2 * UNIT,
            Self::F32 => 4 * UNIT,
        }
    }
}

/// What a block's entry holds, and how a code `q` becomes a weight. `wgsl/packed/scales.wgsl` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scales {
    /// The codes are floats.
    None,
    /// An `f16` scale: `q * scale` for bytes, and `(q - 8) * scale` for nibbles.
    Half,
    /// An `f16` scale and an `f16` offset: `q * scale + offset`.
    HalfPair,
    /// An `f32` scale and an `i32` zero point, as in a tensor's quantization: `(q - zero) * scale`.
    Table,
    /// For a block of one unit of nibbles: an `f16` scale, and then a fifth bit for each code. `(q - 16) * scale`.
    HalfAndBits,
}

impl Scales {
    pub fn entry_bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::Half => 2,
            Self::HalfPair | Self::HalfAndBits => 4,
            Self::Table => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub codes: Codes,
    pub scales: Scales,
    /// The weights that share an entry of the scales: a multiple of [`UNIT`].
    pub block: usize,
}

/// A row-major matrix in two buffers, one of codes and one of scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub form: Form,
    pub rows: usize,
    pub columns: usize,
}

impl Matrix {
    pub fn units(&self) -> usize {
        self.columns.div_ceil(UNIT)
    }

    /// The entries of the scales in one row.
    pub fn entries(&self) -> usize {
        self.columns.div_ceil(self.form.block)
    }

    /// The size of one row's codes, and of its scales.
    pub fn row_bytes(&self) -> [usize; 2] {
        [self.units() * self.form.codes.unit_bytes(), self.entries() * self.form.scales.entry_bytes()]
    }
}

/// `x` times the transpose of a packed matrix, in `f32`. `x` is `[rows, columns]`, with zeros up to a whole unit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedProduct {
    pub matrix: Matrix,
    /// Whether the weights are a tensor of `[columns, rows]`, which the kernel must first transpose.
    pub transposed: bool,
    /// For an RMS norm of `x` ahead of the product.
    pub epsilon: Option<f32>,
    /// Whether the result is `silu(a) * b`, where `a` and `b` are the halves of the biased product.
    pub gated: bool,
    /// Whether the operands may be rounded to `f16`, for matrix units.
    pub may_narrow: bool,
}

impl PackedProduct {
    pub const INPUT: usize = 0;
    /// The codes. If [`SCALES`](Self::SCALES) is absent, a tensor of bytes with blocked quantization.
    pub const CODES: usize = 1;
    pub const SCALES: usize = 2;
    pub const NORM_WEIGHT: usize = 3;
    pub const BIAS: usize = 4;
    /// Has the result's shape, and is added last.
    pub const RESIDUAL: usize = 5;

    pub fn output(&self, rows: usize) -> Result<Shape> {
        Shape::new([rows, self.matrix.rows >> u32::from(self.gated)])
    }

    pub fn operations(&self, rows: usize) -> u64 {
        [2, rows, self.matrix.rows, self.matrix.columns]
            .into_iter()
            .fold(1, |all, size| all.saturating_mul(size as u64))
    }
}

/// Some rows of a packed table, as `f32`. The table may be in parts, each of which gives zeros for the others' rows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedGather {
    pub matrix: Matrix,
    /// Where this part starts in the table, and the rows of the whole table.
    pub first_row: usize,
    pub table_rows: usize,
}
