//! The public types and methods. Each checks its arguments with `op` and hands the work to `kernel`.

pub(crate) mod add;
pub(crate) mod calibrate;
pub(crate) mod conv;
pub(crate) mod device;
mod epilogue;
pub(crate) mod linear;
pub(crate) mod normalize;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod quant;
mod reduce;
mod slide;

use std::{fmt, sync::Arc};

use device::Device;

use crate::{
    dtype::{DType, Element},
    error::{Result, bail, during, ensure},
    gpu::Gpu,
    kernel::{
        array::{Array, Layout},
        convert::cast,
        relayout::relayout,
    },
    shape::Shape,
};

/// An immutable array of numbers on a [`Device`].
///
/// Clones share the data. Operations queue their work and return at once; [`to_vec`](Self::to_vec) waits.
/// Besides the errors that each lists, any operation fails if its tensors are on different devices, if a
/// result is too large for the device, or if the device is lost.
///
/// ```
/// # use tensor8::{Device, Tensor};
/// let device = Device::new()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// assert_eq!(x.add(&x)?.to_vec::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    device: Device,
    array: Arc<Array>,
}

impl Tensor {
    /// Copies row-major `values` to the device. The shape `[]` makes a scalar.
    ///
    /// # Errors
    /// If the shape does not hold exactly `values.len()` elements.
    pub fn from_slice<T: Element>(device: &Device, values: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        during("from_slice", || {
            Self::from_bytes(device, bytemuck::cast_slice(values), shape.as_ref(), T::DTYPE)
        })
    }

    pub(crate) fn from_bytes(device: &Device, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Self> {
        let (shape, count) = (Shape::new(shape)?, bytes.len() / dtype.size_in_bytes());
        ensure!(shape.elements() == count, "shape {shape:?} holds {} values, not {count}", shape.elements());
        Ok(Self { device: device.clone(), array: Arc::new(Array::upload(&device.gpu, bytes, shape, dtype)?) })
    }

    /// Waits for the values and returns them row-major. A quantized tensor gives its integers.
    ///
    /// # Errors
    /// If `T` is not the tensor's type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        during("to_vec", || {
            let (held, wanted) = (self.dtype(), T::DTYPE);
            ensure!(
                held == wanted,
                "the tensor holds {held}, not {wanted}; `cast` or `dequantize` converts it"
            );
            self.read()
        })
    }

    /// The values as `T`: the tensor's own type, or bytes.
    pub(crate) fn read<T: Element>(&self) -> Result<Vec<T>> {
        relayout(&self.device.gpu, &self.array, Layout::Dense)?.read(&self.device.gpu)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.array.shape
    }

    /// The type of the stored elements.
    pub fn dtype(&self) -> DType {
        self.array.dtype
    }

    /// The device that holds the tensor.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The kernel that computed this tensor, followed by its variant, such as `conv_matrix tile_m=64 ...`.
    /// `None` if the values were uploaded. The text is for people, and may change between releases.
    pub fn kernel(&self) -> Option<&str> {
        self.array.kernel.as_deref()
    }

    /// The same values, in row-major order, under another shape.
    ///
    /// # Errors
    /// If the number of elements differs, or if scales run along an axis that the new shape splits or joins.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.apply("reshape", |gpu, x| reshape(gpu, x, Shape::new(shape.as_ref())?))
    }

    /// The values as another type. A quantized tensor converts the reals that it stands for.
    ///
    /// As with Rust's `as`, a float becomes an integer by rounding toward zero and saturating, NaN becomes 0,
    /// and an integer wraps. Devices may differ by one unit in rounding to `f16`, and beyond its range.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[-1.5f32, 2.9, 300.0], [3])?;
    /// assert_eq!(x.cast(DType::U8)?.to_vec::<u8>()?, [0, 2, 255]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.apply("cast", |gpu, x| cast(gpu, x, dtype))
    }

    /// Runs `operation` on this tensor's data.
    fn apply(
        &self,
        operation: &'static str,
        body: impl FnOnce(&Gpu, &Array) -> Result<Array>,
    ) -> Result<Self> {
        let array = during(operation, || body(&self.device.gpu, &self.array))?;
        Ok(Self { device: self.device.clone(), array: Arc::new(array) })
    }

    /// The data of another operand, which must be on this tensor's device.
    fn operand<'a>(&self, name: &str, other: &'a Self) -> Result<&'a Array> {
        self.check_device(name, &other.device)?;
        Ok(&other.array)
    }

    fn check_device(&self, name: &str, other: &Device) -> Result<()> {
        ensure!(
            self.device == *other,
            "the input and {name} are on two devices: {} ({}) and {} ({}), each from its own `Device::new`",
            self.device.adapter_name(),
            self.device.path(),
            other.adapter_name(),
            other.path()
        );
        Ok(())
    }
}

fn reshape(gpu: &Gpu, x: &Array, shape: Shape) -> Result<Array> {
    let (before, after) = (x.shape.elements(), shape.elements());
    ensure!(before == after, "shape {:?} holds {before} values, but {shape:?} holds {after}", x.shape);
    if shape == x.shape {
        return Ok(x.clone());
    }
    let mut y = relayout(gpu, x, Layout::Dense)?;
    if let Some(old) = y.encoding.as_mut().and_then(|encoding| encoding.axis.as_mut()) {
        let survives = |&new: &usize| shape[new] == x.shape[*old] && shape.inner(new) == x.shape.inner(*old);
        let Some(new) = (0..shape.len()).find(survives) else {
            bail!(
                InvalidArgument,
                "scales run along axis {old} of {:?}, which {shape:?} does not keep",
                x.shape
            );
        };
        *old = new;
    }
    Ok(Array { shape, ..y })
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quantized = if self.array.encoding.is_some() { "quantized " } else { "" };
        write!(f, "Tensor({quantized}{} {:?})", self.dtype(), self.shape())
    }
}
