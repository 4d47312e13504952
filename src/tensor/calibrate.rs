//! Range calibration.

use super::{Tensor, quant::Quant};
use crate::{
    dtype::DType,
    error::{Result, bail, during},
    op::Op,
};

/// Tracks the minimum and maximum of an activation over sample inputs, to choose its quantization.
///
/// ```
/// # use tensor8::{Calibrator, DType, Device, Tensor};
/// # let device = Device::new()?;
/// let mut calibrator = Calibrator::new();
/// for sample in [[0.5f32, 2.0], [-0.55, 1.0]] {
///     calibrator.observe(&Tensor::from_slice(&device, &sample, [2])?)?;
/// }
/// assert_eq!(calibrator.range()?, (-0.55, 2.0));
/// assert_eq!(calibrator.quant(DType::U8)?.zero_points()?, [55]);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Calibrator {
    /// The minimum and the maximum.
    range: Option<Tensor>,
}

impl Calibrator {
    /// A calibrator that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Widens the range to hold every value of `x`, without waiting for the GPU.
    ///
    /// # Errors
    /// If `x` is on another device than the earlier samples.
    pub fn observe(&mut self, x: &Tensor) -> Result<()> {
        self.range = Some(during("Calibrator::observe", || {
            let before =
                self.range.as_ref().map(|range| x.operand("the earlier samples", range)).transpose()?;
            Tensor::apply(Op::Range, &[Some(x), before])
        })?);
        Ok(())
    }

    /// Waits for the smallest and the largest value seen. Both are NaN if any value was.
    ///
    /// # Errors
    /// If nothing was observed.
    pub fn range(&self) -> Result<(f32, f32)> {
        during("Calibrator::range", || match &self.range {
            Some(range) => range.to_vec::<f32>().map(|bounds| (bounds[0], bounds[1])),
            None => bail!(InvalidArgument, "no tensor was observed"),
        })
    }

    /// [`Quant::from_range`] of the [`range`](Self::range).
    ///
    /// # Errors
    /// If nothing was observed, if a value was not finite, or if `dtype` is not a byte.
    pub fn quant(&self, dtype: DType) -> Result<Quant> {
        during("Calibrator::quant", || self.range().and_then(|(min, max)| Quant::from_range(dtype, min, max)))
    }
}
