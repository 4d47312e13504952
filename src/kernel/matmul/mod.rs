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
    measure::Measured,
    relayout::relayout,
    view::reshape,
};
use crate::{
    error::Result,
    gpu::Stream,
    op::{layer::Layer, matmul::MatMulOp},
    shape::Shape,
};

pub(super) fn run(
    stream: &Stream,
    op: &MatMulOp,
    operands: &[Option<&Array>],
    wants_range: bool,
) -> Result<Measured> {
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
    let product = Product::new(op.views.clone());
    let plan = plan::best(stream, &product, operands)?;
    // The kernel would take a row's padding for results.
    let measures = wants_range && layout == Layout::Dense && shaders::can_measure(stream, plan, operands);
    let Measured { y, range } = Measured::new(stream, y, measures)?;
    let destination = Destination {
        range: range.as_ref().map(|range| range.buffer.clone()),
        ..Destination::new(y.buffer.clone(), y.strides()[0])
    };
    let kernel = Some(product.multiply(stream, operands, plan, &destination)?);
    let y = Array { kernel, ..y }.encoded(operands.result_encoding());
    Ok(Measured { y: reshape(stream, &y, &op.output)?, range })
}
