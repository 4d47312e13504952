//! The addition of a residual connection.

use super::{
    Tensor,
    elementwise::Expression,
    epilogue::{Epilogue, activation_options},
};
use crate::{
    error::{Result, during},
    op::{Op, activation::Clamp, formula::Function},
};

/// The options of [`Tensor::add_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Addition {
    epilogue: Epilogue,
}

impl Addition {
    /// No activation, and no quantization of the result.
    pub fn new() -> Self {
        Self::default()
    }

    activation_options!();
}

impl Tensor {
    /// [`add`](Self::add) with an activation or a quantized result: a residual connection.
    ///
    /// Two Q8 tensors with one scale each are added into Q8 in fixed point, so the bytes are the same on every
    /// device. The ratios of their scales to the result's keep 22 bits, and the sum is rounded half to even.
    ///
    /// ```
    /// # use tensor8::{Addition, Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let a = Tensor::from_slice(&device, &[-8i8, 8], [2])?.with_quant(Quant::i8(0.5, 0))?;
    /// let b = Tensor::from_slice(&device, &[2u8, 3], [2])?.with_quant(Quant::u8(2.0, 1))?;
    /// let y = a.add_with(&b, &Addition::new().relu().output(Quant::u8(0.25, 0)))?;
    /// assert_eq!(y.to_vec::<u8>()?, [0, 32]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast, or if the bounds or the output's quantization are not valid.
    pub fn add_with(&self, other: &Self, options: &Addition) -> Result<Self> {
        during("add", || {
            let (clamp, other) =
                (options.epilogue.clamp.checked()?, self.operand("the other operand", other)?);
            let qparams = options.epilogue.output.qparams(self)?;
            if qparams.is_some() && self.is_q8() && other.is_q8() {
                return Self::apply(Op::AddQ8(clamp), &[Some(self), Some(other), qparams.as_ref()]);
            }

            let mut expression = Expression::new(self);
            let (sum, dtype) = expression.arithmetic(Function::Add, &[self.into(), other.into()])?;
            if clamp != Clamp::NONE {
                expression.formula.clamp(sum, clamp, dtype);
            }
            expression.evaluate()?.quantized_by(qparams)
        })
    }
}
