//! From images to matrices of patches, and back.

use super::{Tensor, quant::Quant, slide::slide_options};
use crate::{
    error::{Result, during},
    op::{
        Op,
        patches::PatchShape,
        window::{PerAxis, Slide},
    },
};

/// The options of [`Tensor::im2col`] and [`Tensor::col2im`] over `N` spatial axes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Patches<const N: usize> {
    kernel: [usize; N],
    slides: [Slide; N],
    rows: bool,
    output: Option<Quant>,
}

/// Patches along a length.
pub type Patches1d = Patches<1>;
/// Patches over height and width.
pub type Patches2d = Patches<2>;
/// Patches over depth, height and width.
pub type Patches3d = Patches<3>;

impl<const N: usize> Patches<N> {
    /// Windows of this size, with stride 1, dilation 1 and no padding.
    pub fn new(kernel: impl PerAxis<N>) -> Self {
        Self { kernel: kernel.per_axis(), slides: [Slide::UNIT; N], rows: false, output: None }
    }

    slide_options!();

    /// Makes each patch a row, `[batch, windows, channels * taps]`, as [`Tensor::linear`] takes and gives them.
    pub fn rows(self) -> Self {
        Self { rows: true, ..self }
    }

    /// Quantizes the result to `i8` or `u8`, with one scale and zero point.
    pub fn output(self, quant: Quant) -> Self {
        Self { output: Some(quant), ..self }
    }
}

impl Tensor {
    /// Copies each window of `[batch, channels, spatial..]` into a column of `[batch, channels * taps, windows]`,
    /// in the order of PyTorch's `unfold`. Padding reads as real zeros.
    ///
    /// The result keeps the input's type and quantization; an input with scales along an axis gives `f32`.
    /// With [`Patches::output`], one kernel gathers floats, quantizes them as [`quantize`](Self::quantize)
    /// does and packs the bytes, so the float matrix never exists.
    ///
    /// ```
    /// # use tensor8::{Device, Patches2d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3, 4, 5, 6], [1, 1, 2, 3])?;
    /// let columns = x.im2col(&Patches2d::new(2))?;
    /// assert_eq!(columns.shape(), [1, 4, 2]);
    /// assert_eq!(columns.to_vec::<i8>()?, [1, 2, 2, 3, 4, 5, 5, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the input has the wrong rank, if a size in the options is zero, or if a window is larger than the
    /// padded input.
    pub fn im2col<const N: usize>(&self, patches: &Patches<N>) -> Result<Self> {
        during("im2col", || {
            let shape =
                PatchShape::of_image(&self.array.shape, &patches.kernel, &patches.slides, patches.rows)?;
            let qparams = patches.output.as_ref().map(|quant| quant.for_output(self)).transpose()?;
            let x = if qparams.is_some() { self.to_float()? } else { self.with_one_scale()? };
            Self::apply(Op::Im2col(shape), &[Some(&x), qparams.as_ref()])
        })
    }

    /// The adjoint of [`im2col`](Self::im2col), which is PyTorch's `fold` and ONNX's `Col2Im`: adds each patch
    /// to its place in an image with spatial axes of this `size`. What falls in the padding is dropped.
    ///
    /// Floats are summed as `f32` and keep their type. Integers are summed exactly, less their zero point,
    /// into `i32` with the same scale. An input with scales along an axis gives `f32`.
    /// With a kernel of 1 and [`Patches::rows`], this turns the rows of a matrix product back into an image.
    ///
    /// ```
    /// # use tensor8::{Device, Patches2d, Tensor};
    /// # let device = Device::new()?;
    /// let columns = Tensor::from_slice(&device, &[1i8; 16], [1, 4, 4])?;
    /// let image = columns.col2im([3, 3], &Patches2d::new(2))?;
    /// assert_eq!(image.to_vec::<i32>()?, [1, 2, 1, 2, 4, 2, 1, 2, 1]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the input is not the matrix that `im2col` would make of such an image, or if over 16,384 windows
    /// overlap on one pixel.
    pub fn col2im<const N: usize>(&self, size: impl PerAxis<N>, patches: &Patches<N>) -> Result<Self> {
        during("col2im", || {
            let Patches { kernel, slides, rows, output } = patches;
            let shape = PatchShape::of_matrix(&self.array.shape, &size.per_axis(), kernel, slides, *rows)?;
            let qparams = output.as_ref().map(|quant| quant.for_output(self)).transpose()?;
            Self::apply(Op::Col2im(shape), &[Some(&self.with_one_scale()?)])?.quantized_by(qparams)
        })
    }
}
