//! The matrix product: choose a kernel, and read both sides through their strides.

mod product;
mod shaders;
mod strides;

pub(crate) use product::Product;
pub(super) use shaders::variants;

use super::{
    array::{Array, Layout},
    gemm::{
        dispatch::Destination,
        geometry::Geometry as _,
        operands::{Operands, factors},
        plan,
    },
    relayout::relayout,
    view::reshape,
};
use crate::{
    error::Result,
    gpu::Stream,
    op::{layer::Layer, matmul::MatMulOp},
    shape::Shape,
};

pub(super) fn run(stream: &Stream, op: &MatMulOp, operands: &[Option<&Array>]) -> Result<Array> {
    let factors = factors(stream, operands, |granularity| op.keeps_integers(granularity))?;
    // The kernels store whole quads, so other rows are padded as the pixels of an image are.
    let columns = op.columns();
    let layout = if columns.is_multiple_of(4) { Layout::Dense } else { Layout::ChannelsLast };
    let as_rows = |rows: usize| Shape::new([rows, columns, 1]);
    let residual = operands[Layer::RESIDUAL].map(|residual| {
        relayout(stream, &reshape(stream, residual, &as_rows(residual.shape.elements() / columns)?)?, layout)
    });
    let residual = residual.transpose()?;
    let operands = &Operands::new(op.layer, &factors, residual.as_ref(), operands);

    let y = Array::allocate(stream, as_rows(op.rows())?, operands.result_type(), layout)?;
    let destination = Destination { buffer: y.buffer.clone(), pitch: y.strides()[0], start: 0 };
    let product = Product::new(op.views.clone());
    let kernel = product.multiply(stream, operands, plan::best(stream, &product, operands)?, &destination)?;
    let y = Array { kernel: Some(kernel), ..y }.encoded(operands.result_encoding());
    reshape(stream, &y, &op.output)
}
