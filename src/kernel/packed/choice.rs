//! Which kernel runs a product on a packed matrix.

use super::{
    product::Product,
    shaders::{MATRIX, Reader, suits_matrix_units},
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::Stream,
    kernel::{array::Array, half_tile::HalfTile},
    op::packed::{Codes, Form, Matrix, PackedProduct, Scales, UNIT},
    shape::Shape,
};

/// The vector kernel reads the weights again for each row, and beyond this many a tiled kernel is faster.
const MOST_VECTOR_ROWS: usize = 8;
/// Mesa 22 ends an invocation's loops after 65,535 iterations, which a tiled kernel stays under with this many units.
const MOST_SOFTWARE_UNITS: usize = 1024;

pub(super) fn choose(stream: &Stream, product: &Product<'_>) -> Result<Reader> {
    let (caps, matrix) = (&stream.caps, &product.op.matrix);
    if product.rows() <= MOST_VECTOR_ROWS || (caps.software && matrix.units() > MOST_SOFTWARE_UNITS) {
        return Ok(Reader::Vector { subgroups: caps.subgroups });
    }
    let tiles = Vec::from_iter(
        HalfTile::all(caps).filter(|_| product.op.may_narrow && suits_matrix_units(matrix.form.codes)),
    );
    let fills_device = |tile: &&HalfTile| {
        let nearly_all = 9 * caps.multiprocessors as usize / 10;
        2 * product.rows() > tile.size()[0] && product.tiles(tile.size()) >= nearly_all
    };
    let Some(&tile) = tiles.iter().find(fills_device).or(tiles.last()) else { return Ok(Reader::Tiled) };
    let is_usable =
        stream.pipelines.self_tests.is_usable(MATRIX.name, || agrees(&stream.immediate(), tile))?;
    Ok(if is_usable { Reader::Matrix(tile) } else { Reader::Tiled })
}

/// The driver self-test: whether the kernel on matrix units gives the values of the plain one, on tiles that are
/// partly empty. The operands are small integers, whose sums are exact.
fn agrees(stream: &Stream, tile: HalfTile) -> Result<bool> {
    let (rows, columns, outputs) = (37, 5 * UNIT, 45);
    let noise = |count: usize, seed: u32| {
        (0..count as u32).map(move |index| crc32fast::hash(&(index ^ seed).to_le_bytes()) as i8)
    };
    let inputs = Vec::from_iter(noise(rows * columns, 0).map(|value| f32::from(value / 8)));
    let x = Array::upload(stream, bytemuck::cast_slice(&inputs), Shape::new([rows, columns])?, DType::F32)?;
    let codes =
        stream.queue.upload(bytemuck::cast_slice(&Vec::from_iter(noise(outputs * columns, 1 << 20))), 0)?;
    let scales = stream.queue.upload(bytemuck::cast_slice(&vec![half::f16::ONE; outputs]), 0)?;
    let matrix = Matrix {
        form: Form { codes: Codes::Bytes, scales: Scales::Half, block: columns },
        rows: outputs,
        columns,
    };
    let op = &PackedProduct { matrix, transposed: false, epsilon: None, gated: false, may_narrow: true };
    let product =
        Product { op, x: &x, codes: &codes, scales: &scales, norm_weight: None, bias: None, residual: None };
    // The kernel under test goes first, so that it cannot find the right answer in a recycled buffer.
    let (found, expected) = (product.run(stream, Reader::Matrix(tile))?, product.run(stream, Reader::Tiled)?);
    Ok(stream.read::<f32>(&found.buffer, rows * outputs)?
        == stream.read::<f32>(&expected.buffer, rows * outputs)?)
}
