//! What the device computes from the length of a run.

use crate::{Tensor, error::Result, onnx::ops::counting};

/// An integer that grows linearly with the length, such as the size of a padded axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Linear {
    pub at_capacity: i64,
    /// What it gains when the length grows by one.
    pub slope: i64,
}

impl Linear {
    pub fn at(self, shortfall: i64) -> i64 {
        self.at_capacity - self.slope * shortfall
    }

    pub fn times(self, factor: usize) -> Self {
        Self { at_capacity: self.at_capacity * factor as i64, slope: self.slope * factor as i64 }
    }
}

pub(super) struct Length {
    /// The greatest shortfall.
    pub span: i64,
    /// A traced `i32`: the capacity less the length.
    pub shortfall: Tensor,
}

impl Length {
    /// The number in this run. It must fit an `i32`, as every size does.
    pub fn actual(&self, number: Linear) -> Result<Tensor> {
        if number.slope == 0 {
            return Tensor::from_slice(self.shortfall.device(), &[number.at_capacity as i32], []);
        }
        self.shortfall.mul(-number.slope as i32)?.add(number.at_capacity as i32)
    }

    /// The positions of an axis, with the last real one in place of the padding.
    pub fn positions(&self, size: Linear) -> Result<Tensor> {
        let all = counting(self.shortfall.device(), size.at_capacity as usize, 0)?;
        if size.slope == 0 { Ok(all) } else { all.minimum(&self.actual(size)?.sub(1)?) }
    }

    /// Whether each position is real, along an axis that `axes_after` axes of size 1 follow.
    pub fn is_real(&self, size: Linear, axes_after: usize) -> Result<Tensor> {
        counting(self.shortfall.device(), size.at_capacity as usize, axes_after)?.less(&self.actual(size)?)
    }
}
