//! Reductions: which axes they take, and the type and shape of their results.

use std::ops::RangeFull;

use crate::{
    dtype::DType,
    error::{Result, ensure},
    shape::Shape,
};

/// The axes that a reduction runs over. A negative axis counts from the end.
///
/// It converts from one axis, from an array, slice or `Vec` of them, and from `..` for all.
/// An empty list reduces nothing: each element stands alone.
///
/// ```
/// # use tensor8::{Axes, Device, Tensor};
/// # let device = Device::new()?;
/// let x = Tensor::from_slice(&device, &[1.0f32; 24], [2, 3, 4])?;
/// assert_eq!(x.sum(-1)?.shape(), [2, 3]);
/// assert_eq!(x.sum([0, 2])?.shape(), [3]);
/// assert_eq!(x.sum(Axes::from([0, 2]).keep())?.shape(), [1, 3, 1]);
/// assert_eq!(x.sum(..)?.to_vec::<f32>()?, [24.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axes {
    /// `None` for all.
    listed: Option<Vec<isize>>,
    keep: bool,
}

impl Axes {
    /// Keeps the reduced axes in the result, with size 1.
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// For each axis of `shape` whether it is reduced, and the shape of the result.
    pub(crate) fn resolve(&self, shape: &Shape) -> Result<(Vec<bool>, Shape)> {
        let mut reduced = vec![self.listed.is_none(); shape.len()];
        for &axis in self.listed.iter().flatten() {
            let index = shape.axis(axis)?;
            ensure!(!reduced[index], "axis {index} of shape {shape:?} is named twice");
            reduced[index] = true;
        }
        let sizes = shape.iter().zip(&reduced);
        let sizes =
            sizes.filter_map(|(&size, &reduced)| if reduced { self.keep.then_some(1) } else { Some(size) });
        let result = Shape::new(sizes.collect::<Vec<_>>())?;
        Ok((reduced, result))
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { listed: None, keep: false }
    }
}

impl From<Vec<isize>> for Axes {
    fn from(axes: Vec<isize>) -> Self {
        Self { listed: Some(axes), keep: false }
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        axes.to_vec().into()
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes.to_vec().into()
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

/// `wgsl/reduce/pass.wgsl` gives the reductions the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Product,
    Min,
    Max,
    ArgMin,
    ArgMax,
    Variance,
    StdDev,
    L1Norm,
    L2Norm,
    LogSumExp,
}

impl Reduction {
    pub fn finds_index(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }

    /// Floats keep their type and quantized values give `f32`. Plain integers stay integers where they can.
    pub fn result_type(self, input: DType, quantized: bool) -> DType {
        match self {
            Self::ArgMin | Self::ArgMax => DType::I32,
            _ if input.is_float() => input,
            _ if quantized => DType::F32,
            Self::Min | Self::Max => input,
            Self::Sum | Self::Product | Self::L1Norm => DType::I32,
            Self::Mean | Self::Variance | Self::StdDev | Self::L2Norm | Self::LogSumExp => DType::F32,
        }
    }
}
