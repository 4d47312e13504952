//! The matrix product.

use super::{layer::Layer, quant::Granularity, view::View};
use crate::{error::Result, shape::Shape};

/// The most products of two bytes whose sum always fits an `i32`.
const MOST_EXACT_TERMS: usize = i32::MAX as usize / (255 * 255);

/// A checked matrix product, whose input is the left side and whose weights are the right side. A kernel sees no empty axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MatMulOp {
    /// How each side is read: the left as `[batch.., rows, depth]`, and the right as `[batch.., columns, depth]`, with the
    /// same batch.
    pub views: [View; 2],
    /// `[batch.., rows, columns]`, less the axis of a side that is a vector.
    pub output: Shape,
    pub layer: Layer,
}

impl MatMulOp {
    /// The axis of the rows in the left view, and of the columns in the right one. The axes of the batch come before it.
    pub fn own_axis(&self) -> usize {
        self.views[0].shape.len() - 2
    }

    pub fn columns(&self) -> usize {
        self.views[1].shape[self.own_axis()]
    }

    /// The rows of the result, over the whole batch.
    pub fn rows(&self) -> usize {
        self.views[0].shape[..=self.own_axis()].iter().product()
    }

    /// The length of the sum that gives one value.
    pub fn depth(&self) -> usize {
        self.views[0].shape[self.own_axis() + 1]
    }

    /// `[batch.., rows, columns]`
    pub fn full_output(&self) -> Result<Shape> {
        self.views[0].shape.with(self.own_axis() + 1, self.columns())
    }

    /// Multiplications and additions.
    pub fn operations(&self) -> u64 {
        2 * (self.rows() * self.columns()) as u64 * self.depth() as u64
    }

    /// Whether a right side with these scales can be multiplied as integers, and scaled afterwards.
    pub fn keeps_integers(&self, granularity: Granularity) -> bool {
        granularity.block.is_none() && granularity.axis.is_none_or(|axis| self.runs_along_own_axis(1, axis))
    }

    /// Whether a left side of this shape has one scale for each row, which can be applied to the sums afterwards.
    pub fn has_row_scales(&self, granularity: Granularity, left: &Shape) -> bool {
        let by_rows = match granularity {
            Granularity { axis: None, .. } => false,
            Granularity { axis: Some(axis), block: None } => self.runs_along_own_axis(0, axis),
            Granularity { axis: Some(axis), block: Some(block) } => {
                axis + 1 == left.len() && block == self.depth() && left.elements() == self.rows() * block
            }
        };
        by_rows && self.depth() <= MOST_EXACT_TERMS
    }

    fn runs_along_own_axis(&self, side: usize, axis: usize) -> bool {
        self.views[side].axes[self.own_axis()] == Some((axis, 1))
    }
}
