//! Splits a product or a gather on a packed matrix between the rows of its result.

use std::ops::Range;

use super::splitter::{Split, Splitter};
use crate::{
    dtype::DType,
    error::Result,
    kernel::array::Array,
    op::{Op, packed::PackedProduct},
    shape::Shape,
};

impl Splitter<'_> {
    /// The packed matrix always fits a binding. Only the first operand and a residual have rows.
    pub fn packed(&self, op: &Op, operands: &[Option<&Array>], columns: usize) -> Result<Option<Array>> {
        let shape = Shape::new([operands[0].map_or(0, |x| x.shape[0]), columns])?;
        let split = Split::along(&shape, DType::F32, 0);
        let piece = |range: Range<usize>| {
            let part = |(position, operand): (usize, &Option<&Array>)| match operand {
                Some(x) if [PackedProduct::INPUT, PackedProduct::RESIDUAL].contains(&position) => {
                    self.take(x, 0, &range).map(Some)
                }
                _ => Ok(operand.cloned()),
            };
            let parts = operands.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
            self.run_on(op, &Vec::from_iter(parts.iter().map(Option::as_ref)))
        };
        split.divides().then(|| self.assemble(&split, piece)).transpose()
    }
}
