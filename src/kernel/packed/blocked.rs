//! Reads a tensor with blocked quantization as a packed matrix.

use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Stream},
    kernel::{
        array::{Array, Layout},
        copy::{Side, copy},
        relayout::relayout,
        view::view,
    },
    op::{
        packed::{PackedProduct, UNIT},
        view::View,
    },
    shape::Shape,
};

/// The codes and the scales of `weights`. These are the tensor's own buffers, unless its rows must be transposed or
/// padded. Such a copy is still of bytes, and is cached with the tensor.
pub(super) fn planes(stream: &Stream, op: &PackedProduct, weights: &Array) -> Result<[Buffer; 2]> {
    let (matrix, pitch) = (&op.matrix, op.matrix.units() * UNIT);
    let table = &weights.encoding.as_ref().expect("blocked weights have scales").table;
    let key = || {
        Vec::from(
            [matrix.rows, matrix.columns, matrix.form.block, op.transposed.into()].map(|size| size as u64),
        )
    };
    // Swaps the first two axes of a buffer, if the weights are transposed.
    let by_rows = |stream: &Stream, buffer: &Buffer, sizes: [usize; 3], dtype: DType| {
        if !op.transposed {
            return Ok(buffer.clone());
        }
        let source = Array::dense(buffer.clone(), Shape::new(sizes)?, dtype);
        let swapped = view(stream, &source, &View::permute(&source.shape, &[1, 0, 2])?)?;
        Ok(relayout(stream, &swapped, Layout::Dense)?.buffer)
    };
    if !op.transposed && pitch == matrix.columns {
        return Ok([weights.buffer.clone(), table.clone()]);
    }
    let codes = stream.derived("codes", &[&weights.buffer], key(), |stream| {
        let rows = by_rows(stream, &weights.buffer, [matrix.columns, matrix.rows, 1], DType::I8)?;
        // The padding holds any bytes, which the input's zeros cancel.
        let padded = stream.allocate((matrix.rows * pitch) as u64)?;
        let sides = [(&rows, matrix.columns), (&padded, pitch)].map(|(buffer, stride)| Side {
            buffer,
            start: 0,
            stride,
        });
        copy(stream, sides, [matrix.rows, matrix.columns], 1).map(|()| padded.clone())
    })?;
    // A single row or column is its own transpose, and a buffer must not be cached with itself.
    if !op.transposed || matrix.rows == 1 || matrix.entries() == 1 {
        return Ok([codes, table.clone()]);
    }
    let transpose = |stream: &Stream| by_rows(stream, table, [matrix.entries(), matrix.rows, 2], DType::I32);
    Ok([codes, stream.derived("scales", &[table], key(), transpose)?])
}
