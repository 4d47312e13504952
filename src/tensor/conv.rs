//! Convolution and transposed convolution.

use super::{
    Tensor,
    epilogue::{Epilogue, check_scales, weighted_options},
    slide::slide_options,
};
use crate::{
    error::{Result, during},
    op::{
        Op,
        conv::{ConvAlgorithm, ConvOp, ConvShape},
        layer::Choice,
        window::{Mode, PerAxis, Slide},
    },
};

/// The options of a convolution over `N` spatial axes. [`Tensor::conv2d`] describes the operation.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv<const N: usize> {
    slides: [Slide; N],
    groups: usize,
    epilogue: Epilogue,
    pub(crate) choice: Choice,
}

/// The options of a convolution over a length.
pub type Conv1d = Conv<1>;
/// The options of a convolution over height and width.
pub type Conv2d = Conv<2>;
/// The options of a convolution over depth, height and width.
pub type Conv3d = Conv<3>;

impl<const N: usize> Conv<N> {
    /// Stride 1, dilation 1, one group, and no padding, bias or activation.
    pub fn new() -> Self {
        Self { slides: [Slide::UNIT; N], groups: 1, epilogue: Epilogue::default(), choice: Choice::default() }
    }

    slide_options!();

    /// Lengthens the output of a transposed convolution, by less than its stride or its dilation.
    pub fn output_padding(mut self, padding: impl PerAxis<N>) -> Self {
        Slide::set(&mut self.slides, padding, |slide| &mut slide.output_padding);
        self
    }

    /// Divides input and output channels into groups that do not see each other. A depthwise convolution has
    /// as many groups as input channels.
    pub fn groups(mut self, groups: usize) -> Self {
        self.groups = groups;
        self
    }

    /// Chooses how the convolution is computed.
    pub fn algorithm(mut self, algorithm: ConvAlgorithm) -> Self {
        self.choice = match algorithm {
            ConvAlgorithm::Auto => Choice::Fastest,
            ConvAlgorithm::Im2col => Choice::Im2col,
        };
        self
    }

    weighted_options!();

    pub(crate) fn shape(&self, x: &Tensor, weights: &Tensor, mode: Mode) -> Result<ConvShape> {
        ConvShape::new(&x.array.shape, &weights.array.shape, &self.slides, self.groups, mode)
    }
}

impl<const N: usize> Default for Conv<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl Tensor {
    /// Convolves `[batch, in, height, width]` with weights `[out, in / groups, kernel_h, kernel_w]`, as
    /// PyTorch and ONNX do. Padding reads as real zeros.
    /// The weights are packed on first use, and the packed copy lives as long as they do.
    ///
    /// The operands choose the arithmetic. Bytes without a [`Quant`](crate::Quant) stand for themselves.
    ///
    /// | Input | Weights | Sums | Result, unless the options choose |
    /// |---|---|---|---|
    /// | Q8, one scale | Q8 | `i32` | `f32` |
    /// | float | Q8 or float | `f32` | the input's type |
    /// | Q8 | float | `f32` | `f32` |
    ///
    /// Q8 weights have one scale, or one for each output channel; those with blocks count as floats. From Q8 to Q8 the result is exactly
    ///
    /// ```text
    /// sum = saturating_add(SUM (x - zx) * (w - zw), bias)
    /// y   = clamp(round_half_even(f32(sum) * (sx * sw / sy)) + zy)
    /// ```
    ///
    /// ```
    /// # use tensor8::{Conv2d, DType, Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[11i8, 12, 13, 14], [1, 1, 2, 2])?.with_quant(Quant::i8(0.5, 10))?;
    /// let w = Tensor::from_slice(&device, &[1i8; 9], [1, 1, 3, 3])?;
    /// let conv = Conv2d::new().padding(1);
    /// assert_eq!(x.conv2d(&w, &conv)?.to_vec::<f32>()?, [5.0; 4]);
    /// assert_eq!(x.conv2d(&w, &conv.output_dtype(DType::I32))?.to_vec::<i32>()?, [10; 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If shapes, types and options disagree, if a stride, dilation or kernel size is zero, if the kernel is
    /// larger than the padded input, or if the output's quantization is not valid.
    pub fn conv2d(&self, weights: &Self, conv: &Conv2d) -> Result<Self> {
        self.conv("conv2d", weights, conv, Mode::Floor)
    }

    /// As [`conv2d`](Self::conv2d), for `[batch, in, length]`.
    ///
    /// ```
    /// # use tensor8::{Conv1d, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3], [1, 1, 3])?;
    /// let w = Tensor::from_slice(&device, &[1i8, 10], [1, 1, 2])?;
    /// assert_eq!(x.conv1d(&w, &Conv1d::new())?.to_vec::<f32>()?, [21.0, 32.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn conv1d(&self, weights: &Self, conv: &Conv1d) -> Result<Self> {
        self.conv("conv1d", weights, conv, Mode::Floor)
    }

    /// As [`conv2d`](Self::conv2d), for `[batch, in, depth, height, width]`.
    ///
    /// ```
    /// # use tensor8::{Conv3d, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3], [1, 1, 3, 1, 1])?;
    /// let w = Tensor::from_slice(&device, &[1i8, 10], [1, 1, 2, 1, 1])?;
    /// assert_eq!(x.conv3d(&w, &Conv3d::new())?.to_vec::<f32>()?, [21.0, 32.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn conv3d(&self, weights: &Self, conv: &Conv3d) -> Result<Self> {
        self.conv("conv3d", weights, conv, Mode::Floor)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with the same arithmetic and errors.
    ///
    /// Weights are `[in, out / groups, kernel_h, kernel_w]`, so their per-channel scales run along axis 1.
    /// An axis of size `n` grows to `(n - 1) * stride + (kernel - 1) * dilation + 1`, less the padding, plus
    /// the output padding.
    ///
    /// ```
    /// # use tensor8::{Conv2d, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 10.0], [1, 1, 1, 2])?;
    /// let w = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0], [1, 1, 1, 3])?;
    /// let y = x.conv_transpose2d(&w, &Conv2d::new().stride(2))?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0, 13.0, 20.0, 30.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn conv_transpose2d(&self, weights: &Self, conv: &Conv2d) -> Result<Self> {
        self.conv("conv_transpose2d", weights, conv, Mode::Transposed)
    }

    /// As [`conv_transpose2d`](Self::conv_transpose2d), for `[batch, in, length]`.
    ///
    /// ```
    /// # use tensor8::{Conv1d, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3], [1, 1, 3])?;
    /// let w = Tensor::from_slice(&device, &[1i8, 10], [1, 1, 2])?;
    /// assert_eq!(x.conv_transpose1d(&w, &Conv1d::new())?.to_vec::<f32>()?, [1.0, 12.0, 23.0, 30.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn conv_transpose1d(&self, weights: &Self, conv: &Conv1d) -> Result<Self> {
        self.conv("conv_transpose1d", weights, conv, Mode::Transposed)
    }

    /// As [`conv_transpose2d`](Self::conv_transpose2d), for `[batch, in, depth, height, width]`.
    ///
    /// ```
    /// # use tensor8::{Conv3d, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3], [1, 1, 3, 1, 1])?;
    /// let w = Tensor::from_slice(&device, &[1i8, 10], [1, 1, 2, 1, 1])?;
    /// assert_eq!(x.conv_transpose3d(&w, &Conv3d::new())?.to_vec::<f32>()?, [1.0, 12.0, 23.0, 30.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn conv_transpose3d(&self, weights: &Self, conv: &Conv3d) -> Result<Self> {
        self.conv("conv_transpose3d", weights, conv, Mode::Transposed)
    }

    fn conv<const N: usize>(
        &self,
        operation: &'static str,
        weights: &Self,
        conv: &Conv<N>,
        mode: Mode,
    ) -> Result<Self> {
        during(operation, || {
            let shape = conv.shape(self, weights, mode)?;
            check_scales(self, weights, shape.filter_axis(), false)?;
            let keeps_integers = shape.keeps_integers(weights.array.granularity());
            let checked =
                conv.epilogue.check([self, weights], shape.out_channels(), keeps_integers, conv.choice)?;
            let op = Op::Conv(Box::new(ConvOp { shape, layer: checked.layer }));
            Self::apply(op, &checked.operands(self, weights))
        })
    }
}
