//! Addition.

use super::{
    Tensor,
    epilogue::{Epilogue, Output, activation_options},
};
use crate::{
    dtype::DType,
    error::{Result, ensure},
    kernel::{
        add::{add, add_q8},
        array::Array,
        convert::{cast, quantize},
    },
};

/// The options of [`Tensor::add_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Add {
    epilogue: Epilogue,
}

impl Add {
    /// No activation, and no quantization of the result.
    pub fn new() -> Self {
        Self::default()
    }

    activation_options!();
}

impl Tensor {
    /// Adds a tensor of the same shape. Two tensors of `f16`, or of plain `i32`, keep their type, and `i32`
    /// wraps. All others give `f32`.
    ///
    /// # Errors
    /// If the shapes differ.
    pub fn add(&self, other: &Self) -> Result<Self> {
        self.add_with(other, &Add::new())
    }

    /// [`add`](Self::add) with an activation or a quantized result: a residual connection.
    ///
    /// Two Q8 tensors with one scale each are added into Q8 in fixed point, so the bytes are the same on every
    /// device. The ratios of their scales to the result's keep 22 bits, and the sum is rounded half to even.
    ///
    /// ```
    /// # use tensor8::{Add, Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let a = Tensor::from_slice(&device, &[-8i8, 8], [2])?.with_quant(Quant::i8(0.5, 0))?;
    /// let b = Tensor::from_slice(&device, &[2u8, 3], [2])?.with_quant(Quant::u8(2.0, 1))?;
    /// let y = a.add_with(&b, &Add::new().relu().output(Quant::u8(0.25, 0)))?;
    /// assert_eq!(y.to_vec::<u8>()?, [0, 32]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes differ, or if the bounds or the output's quantization are not valid.
    pub fn add_with(&self, other: &Self, options: &Add) -> Result<Self> {
        self.apply("add", |gpu, a| {
            let b = self.operand("the other operand", other)?;
            ensure!(a.shape == b.shape, "shapes {:?} and {:?} differ", a.shape, b.shape);
            let clamp = options.epilogue.clamp.checked()?;
            let add_as = |dtype| add(gpu, &cast(gpu, a, dtype)?, &cast(gpu, b, dtype)?, clamp);

            let Output::Quantized(quant) = &options.epilogue.output else {
                let plain = |x: &Array| x.dtype == a.dtype && !x.dtype.is_byte() && x.encoding.is_none();
                return add_as(if plain(a) && plain(b) { a.dtype } else { DType::F32 });
            };
            let (dtype, encoding) = quant.for_output(self)?;
            if [a, b].iter().all(|x| x.dtype.is_byte() && x.quant_axis().is_none()) {
                add_q8(gpu, a, b, clamp, dtype, encoding)
            } else {
                quantize(gpu, &add_as(DType::F32)?, dtype, encoding)
            }
        })
    }
}
