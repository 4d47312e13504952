//! Splits attention between batches, heads and queries. A softmax is never split.

use std::ops::Range;

use super::splitter::{Split, Splitter};
use crate::{
    error::Result,
    kernel::array::Array,
    op::{Op, attention::AttentionOp, view::View},
};

impl Splitter<'_> {
    pub fn attention(&self, op: &AttentionOp, operands: &[&Array]) -> Result<Option<Array>> {
        let is_bindable = |x: &Array| x.buffer.bytes() <= self.stream.caps.binding_bytes;
        let shrinks =
            |(x, view): (&&Array, &View)| !is_bindable(x) && view.shape.elements() < x.shape.elements();
        // First copy the part that is read out of each operand that is too large to bind.
        if let Some(position) = operands.iter().zip(&op.views).position(shrinks) {
            let part = self.run(&Op::View(op.views[position].clone()), [operands[position]])?;
            let (mut op, mut operands) = (op.clone(), Vec::from_iter(operands.iter().copied().map(Some)));
            (op.views[position], operands[position]) = (View::whole(&part.shape), Some(&part));
            return self.run_on(&Op::Attention(op), &operands).map(Some);
        }

        let (shape, group) = (op.output()?, op.group());
        // The axis of the result, the same axis in the views, and the positions that stay together.
        let axes = [(0, 0, 1), (2, 1, group), (1, 2, 1), (2, 1, 1)];
        let Some((axis, view_axis, granule)) =
            axes.into_iter().find(|&(axis, _, granule)| shape[axis] > granule)
        else {
            return Ok(None);
        };
        let piece = |range: Range<usize>| {
            let mut op = op.clone();
            for (position, view) in op.views.iter_mut().enumerate() {
                let range = match (position, view_axis) {
                    (AttentionOp::KEYS | AttentionOp::VALUES, 2) => continue,
                    (AttentionOp::KEYS | AttentionOp::VALUES, 1) => {
                        range.start / group..range.end.div_ceil(group)
                    }
                    _ => range.clone(),
                };
                *view = view.then(&View::slice(
                    &view.shape,
                    view_axis,
                    &(range.start as isize..range.end as isize),
                    1,
                )?);
            }
            op.lookahead =
                op.lookahead.map(|keys| keys + if view_axis == 2 { range.start as isize } else { 0 });
            self.run_on(&Op::Attention(op), &Vec::from_iter(operands.iter().copied().map(Some)))
        };
        self.assemble(&Split { shape: &shape, dtype: operands[0].dtype, axis, granule }, piece).map(Some)
    }
}
