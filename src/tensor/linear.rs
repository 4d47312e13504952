//! The fully connected layer.

use super::{
    Tensor,
    epilogue::{Epilogue, weighted_options},
    reshape,
};
use crate::{
    error::{Result, bail, ensure},
    op::{
        conv::ConvShape,
        window::{Mode, Slide},
    },
    shape::Shape,
};

/// The options of [`Tensor::linear`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Linear {
    epilogue: Epilogue,
}

impl Linear {
    /// No bias and no activation.
    pub fn new() -> Self {
        Self::default()
    }

    weighted_options!();
}

impl Tensor {
    /// Multiplies `[.., in]` by the transpose of weights `[out, in]`, giving `[.., out]`.
    /// Types, rounding and packing are those of [`conv2d`](Self::conv2d).
    ///
    /// ```
    /// # use tensor8::{Device, Linear, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], [2])?;
    /// let w = Tensor::from_slice(&device, &[1.0f32, 1.0, 1.0, -1.0, 0.0, 3.0], [3, 2])?;
    /// assert_eq!(x.linear(&w, &Linear::new().relu())?.to_vec::<f32>()?, [3.0, 0.0, 6.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If shapes, types and options disagree, or if the output's quantization is not valid.
    pub fn linear(&self, weights: &Self, linear: &Linear) -> Result<Self> {
        self.apply("linear", |gpu, x| {
            let weights = self.operand("the weights", weights)?;
            let (&[outputs, inputs], Some((&features, leading))) = (&*weights.shape, x.shape.split_last())
            else {
                bail!(
                    InvalidArgument,
                    "expected input [.., in] and weights [out, in], got {:?} and {:?}",
                    x.shape,
                    weights.shape
                );
            };
            ensure!(
                features == inputs,
                "input {:?} has {features} features, weights {:?} expect {inputs}",
                x.shape,
                weights.shape
            );

            // Each row is an image of one pixel.
            let pixels = reshape(gpu, x, Shape::new([leading.iter().product(), inputs, 1])?)?;
            let shape = ConvShape::new(
                &pixels.shape,
                &Shape::new([outputs, inputs, 1])?,
                &[Slide::UNIT],
                1,
                Mode::Floor,
            )?;
            let y = self.weighted_sum(gpu, &pixels, weights, &shape, &linear.epilogue, Default::default())?;
            reshape(gpu, &y, Shape::new([leading, &[outputs]].concat())?)
        })
    }
}
