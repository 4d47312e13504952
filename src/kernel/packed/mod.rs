//! Products and gathers on matrices that stay packed. `wgsl/packed/scales.wgsl` explains how they are decoded.

mod blocked;
mod choice;
mod product;
mod shaders;

use product::Product;
pub(super) use shaders::variants;
use shaders::{Params, Reader};

use super::{
    array::{Array, Layout},
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::Stream,
    op::packed::{PackedGather, PackedProduct, UNIT},
    shape::Shape,
};

/// No operand has more than two axes, so all are dense.
pub(super) fn product(stream: &Stream, op: &PackedProduct, operands: &[Option<&Array>]) -> Result<Array> {
    let optional = |position: usize| operands.get(position).copied().flatten();
    let operand = |position: usize| optional(position).expect("a product has its input and its weights");
    let [codes, scales] = match optional(PackedProduct::SCALES) {
        Some(scales) => [operand(PackedProduct::CODES).buffer.clone(), scales.buffer.clone()],
        None => blocked::planes(stream, op, operand(PackedProduct::CODES))?,
    };
    let product = Product {
        op,
        x: operand(PackedProduct::INPUT),
        codes: &codes,
        scales: &scales,
        norm_weight: optional(PackedProduct::NORM_WEIGHT),
        bias: optional(PackedProduct::BIAS),
        residual: optional(PackedProduct::RESIDUAL),
    };
    product.run(stream, choice::choose(stream, &product)?)
}

/// The indices are a vector. The rows of the result are padded to whole units.
pub(super) fn gather(stream: &Stream, op: &PackedGather, operands: &[&Array]) -> Result<Array> {
    let (matrix, count) = (&op.matrix, operands[0].shape.elements());
    let params = Params {
        first_row: op.first_row as u32,
        table_rows: op.table_rows as u32,
        ..Params::new(matrix, count)
    };
    Array::allocate(stream, Shape::new([count, matrix.units() * UNIT])?, DType::F32, Layout::Dense)?.fill(
        stream,
        Reader::Gather.variant(matrix.form.codes, matrix.form.scales),
        params,
        &[0, 1, 2].map(|position| &operands[position].buffer),
        workgroups_for(count * matrix.units()),
    )
}
