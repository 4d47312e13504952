//! Softmax and the norms: operations that rescale each row by its own statistics.

use std::ops::Range;

use super::reduce::Reduction;
use crate::{
    error::{Result, ensure},
    shape::Shape,
};

/// `wgsl/normalize/common.wgsl` gives the kinds the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Normalization {
    Softmax,
    LogSoftmax,
    Layer,
    Rms,
    L2,
}

impl Normalization {
    /// The reduction whose partial result holds a row's statistics.
    pub fn reduction(self) -> Reduction {
        match self {
            Self::Softmax | Self::LogSoftmax => Reduction::LogSumExp,
            Self::Layer => Reduction::Variance,
            Self::Rms | Self::L2 => Reduction::L2Norm,
        }
    }
}

/// A tensor seen as `[outer, length, inner]`, with its rows along the middle axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rows {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Rows {
    /// Rows that span the given neighbouring axes.
    pub fn along(sizes: &[usize], axes: Range<usize>) -> Self {
        let [outer, length, inner] =
            [0..axes.start, axes.clone(), axes.end..sizes.len()].map(|part| sizes[part].iter().product());
        Self { outer, length, inner }
    }
}

pub(crate) fn check_epsilon(epsilon: f32) -> Result<()> {
    ensure!(epsilon.is_finite() && epsilon >= 0.0, "epsilon {epsilon} is negative or not finite");
    Ok(())
}

/// Checks that a weight or bias has the shape of the normalized axes.
pub(crate) fn check_affine(name: &str, shape: &Shape, row: &[usize]) -> Result<()> {
    ensure!(**shape == *row, "{name} has shape {shape:?}, but the normalized axes have {row:?}");
    Ok(())
}
