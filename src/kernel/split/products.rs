//! Splits matrix products between matrices, rows and columns. A sum is never split, so no result changes.

use std::ops::Range;

use super::splitter::{Split, Splitter};
use crate::{
    error::Result,
    kernel::array::Array,
    op::{Op, layer::Layer, matmul::MatMulOp, view::View},
};

impl Splitter<'_> {
    pub fn matmul(&self, op: &MatMulOp, operands: &[Option<&Array>]) -> Result<Option<Array>> {
        let dtype =
            operands[Layer::LOOKUP].or(operands[Layer::LAST]).map_or(op.layer.dtype, |last| last.dtype);
        let (mut whole, mut operands) = (op.clone(), Vec::from_iter(operands.iter().map(|x| x.cloned())));
        whole.output = op.full_output()?;
        let copied = self.prepare_sides(&mut whole, &mut operands)?;
        let run = |op: MatMulOp, operands: &[Option<Array>]| {
            self.run_on(&Op::MatMul(Box::new(op)), &Vec::from_iter(operands.iter().map(Option::as_ref)))
        };

        // Of one matrix, only a split between columns makes the right side smaller.
        let (columns_axis, right) = (op.own_axis() + 1, op.columns() * op.depth());
        let columns_first = right >= self.elements.max(op.output.elements());
        let mut axes = Vec::from_iter(0..=columns_axis);
        axes.sort_by_key(|&axis| (axis == columns_axis) != columns_first);
        let y = match axes
            .into_iter()
            .map(|axis| Split::along(&whole.output, dtype, axis))
            .find(Split::divides)
        {
            Some(split) => self.assemble(&split, |range| {
                let (mut op, mut operands) = (whole.clone(), operands.clone());
                self.narrow_product(&mut op, &mut operands, split.axis, &range)?;
                run(op, &operands)
            })?,
            None if copied => run(whole, &operands)?,
            None => return Ok(None),
        };
        Ok(Some(Array { shape: op.output.clone(), ..y }))
    }

    /// Leaves each side a view that only permutes and repeats its operand, and gives the other operands the axes of the
    /// result. Returns whether a side had to be copied out.
    fn prepare_sides(&self, op: &mut MatMulOp, operands: &mut [Option<Array>]) -> Result<bool> {
        let mut copied = false;
        for side in [Layer::INPUT, Layer::WEIGHTS] {
            let Some(x) = &mut operands[side] else { continue };
            if side == Layer::WEIGHTS && !op.keeps_integers(x.granularity()) {
                *x = self.with_one_scale(x)?;
            }
            let view = &mut op.views[side];
            let walks = view.axes.iter().zip(view.shape.iter()).filter(|(_, size)| **size > 1);
            let is_whole = |(walk, &size): (&Option<(usize, isize)>, &usize)| {
                walk.is_none_or(|(axis, step)| step == 1 && size == x.shape[axis])
            };
            if !(view.keeps_all(&x.shape) && { walks }.all(is_whole)) {
                *x = self.run(&Op::View(view.distinct_but(view.shape.len() - 1)?), [&*x])?;
                (*view, copied) = (View::broadcast(&x.shape, &view.shape)?, true);
            }
        }
        let one_row = [vec![1; op.output.len() - 1], vec![op.columns()]].concat();
        for position in [Layer::BIAS, Layer::RESIDUAL] {
            let Some(x) = &mut operands[position] else { continue };
            *x = self.reshape(x, if x.shape.elements() == op.columns() { &one_row } else { &op.output })?;
        }
        Ok(copied)
    }

    /// Narrows a product to a range of one axis of its result.
    fn narrow_product(
        &self,
        op: &mut MatMulOp,
        operands: &mut [Option<Array>],
        axis: usize,
        range: &Range<usize>,
    ) -> Result<()> {
        let own = op.own_axis();
        op.output = op.output.with(axis, range.len())?;
        // Either side has the axes of the batch, and one of the result's last two.
        for side in [Layer::INPUT, Layer::WEIGHTS].into_iter().filter(|side| axis < own || axis == own + side)
        {
            let view = &mut op.views[side];
            view.shape = view.shape.with(axis.min(own), range.len())?;
            if let (Some(x), Some((source_axis, _))) = (&mut operands[side], view.axes[axis.min(own)]) {
                let take = if side == Layer::WEIGHTS && axis > own { Self::take_weights } else { Self::take };
                *x = take(self, x, source_axis, range)?;
            }
        }
        for position in [Layer::BIAS, Layer::RESIDUAL] {
            if let Some(x) = operands[position].as_mut().filter(|x| x.shape[axis] > 1) {
                *x = self.take(x, axis, range)?;
            }
        }
        Ok(())
    }
}
