//! The public types and methods. Each checks its arguments and comes down to operations of [`Op`].

pub(crate) mod add;
pub(crate) mod arrange;
pub(crate) mod attention;
pub(crate) mod calibrate;
pub(crate) mod conv;
mod create;
pub(crate) mod custom;
pub(crate) mod device;
pub(crate) mod elementwise;
mod epilogue;
#[cfg(feature = "onnx")]
mod functions;
mod length;
pub(crate) mod matmul;
pub(crate) mod normalize;
mod order;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod program;
pub(crate) mod projection;
pub(crate) mod quant;
mod quantize;
pub(crate) mod read;
mod rearrange_scales;
mod reduce;
pub(crate) mod resize;
pub(crate) mod rotary;
pub(crate) mod sample;
pub(crate) mod scan;
mod slide;
pub(crate) mod spec;
pub(crate) mod state;
mod trace;
pub(crate) mod weights;

use std::{fmt, sync::Arc};

use device::Device;
use trace::{Operand, Tape, Traced};

use crate::{
    dtype::{DType, Element},
    error::{Result, bail, current_operation, during, ensure},
    gpu::{Mode, Stream},
    kernel::{self, array::Array},
    op::Op,
    shape::Shape,
};

/// An immutable array of numbers on a [`Device`].
///
/// Clones share the data. Operations queue their work and return at once; [`to_vec`](Self::to_vec) waits.
/// Besides the errors that each lists, any operation fails if its tensors are on different devices, if a
/// result is too large for the device, or if the device is lost.
///
/// While a [`Program`](crate::Program) is traced, a tensor may stand for one of its values. The same methods
/// then record themselves, and reading is an error.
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
    /// Set within a trace, where the array's buffers are placeholders.
    traced: Option<Traced>,
    /// Set if the tensor has data, but a trace has also recorded how it follows from a host application's buffer.
    recomputed: Option<Traced>,
    /// For an uploaded tensor of one element, that element's bits as `f32` or `i32`.
    scalar: Option<u32>,
}

impl Tensor {
    /// Copies row-major `values` to the device. The shape `[]` makes a scalar.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::I32));
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape does not hold exactly `values.len()` elements.
    pub fn from_slice<T: Element>(device: &Device, values: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        during("from_slice", || {
            Self::from_bytes(device, bytemuck::cast_slice(values), shape.as_ref(), T::DTYPE)
        })
    }

    /// Copies `i64` values, such as token ids, to the device as `i32`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let ids = Tensor::from_i64(&device, &[101, 102], [1, 2])?;
    /// assert_eq!(ids.to_vec::<i32>()?, [101, 102]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a value does not fit, or as [`from_slice`](Self::from_slice).
    pub fn from_i64(device: &Device, values: &[i64], shape: impl AsRef<[usize]>) -> Result<Self> {
        during("from_i64", || {
            let narrow = |&value: &i64| {
                i32::try_from(value)
                    .or_else(|_| bail!(Limit, "{value} does not fit the i32 that holds an i64 on the device"))
            };
            Self::from_slice(device, &values.iter().map(narrow).collect::<Result<Vec<_>>>()?, shape)
        })
    }

    pub(crate) fn from_bytes(device: &Device, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Self> {
        let (shape, count) = (Shape::new(shape)?, bytes.len() / dtype.size_in_bytes());
        ensure!(shape.elements() == count, "shape {shape:?} holds {} values, not {count}", shape.elements());
        let array = Array::upload(&Stream::new(&device.gpu, Mode::Now), bytes, shape, dtype)?;
        let scalar = (count == 1).then(|| match dtype {
            DType::F32 | DType::I32 => bytemuck::pod_read_unaligned(bytes),
            DType::F16 => bytemuck::pod_read_unaligned::<half::f16>(bytes).to_f32().to_bits(),
            DType::I8 => i32::from(bytes[0] as i8) as u32,
            DType::U8 | DType::Bool => bytes[0].into(),
        });
        Ok(Self { scalar, ..Self::new(device, array) })
    }

    /// A short vector, of which all callers share one copy. A trace then knows it for the same in each of its uses.
    pub(crate) fn shared<T: Element>(device: &Device, values: &[T]) -> Result<Self> {
        debug_assert_eq!(T::DTYPE.storage_mask(), 0);
        let buffer = device.gpu.queue.constant(bytemuck::cast_slice(values))?;
        Ok(Self::new(device, Array::dense(buffer, Shape::new([values.len()])?, T::DTYPE)))
    }

    pub(crate) fn new(device: &Device, array: Array) -> Self {
        Self { device: device.clone(), array: Arc::new(array), traced: None, recomputed: None, scalar: None }
    }

    /// The array, for the code that hands it to a host application.
    pub(crate) fn real_array(&self) -> Result<&Array> {
        ensure!(self.traced.is_none(), "{self:?} stands for a value in a trace, and holds no data");
        Ok(&self.array)
    }

    /// `[1, channels, height, width]`, from that shape or its last three or two axes.
    pub(crate) fn as_image(&self) -> Result<Self> {
        let (channels, height, width) = match *self.shape() {
            [height, width] => (1, height, width),
            [channels @ (1 | 3 | 4), height, width] | [1, channels @ (1 | 3 | 4), height, width] => {
                (channels, height, width)
            }
            _ => bail!(
                InvalidArgument,
                "expected an image of [1, channels, height, width] with 1, 3 or 4 channels, got {:?}",
                self.shape()
            ),
        };
        self.with_one_scale()?.reshape([1, channels, height, width])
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

    /// Names a traced tensor, unless it has a name, for a [`Profile`](crate::Profile) to show. Outside a trace
    /// it does nothing.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.traced.iter().for_each(|traced| traced.set_name(name));
        self
    }

    /// The values as another type. A quantized tensor converts the reals that it stands for.
    ///
    /// As with Rust's `as`, a float becomes an integer by rounding toward zero and saturating, NaN becomes 0,
    /// and an integer wraps. All but zero is `true`. Devices may differ by one unit in rounding to `f16`, and beyond its range.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[-1.5f32, 2.9, 300.0], [3])?;
    /// assert_eq!(x.cast(DType::U8)?.to_vec::<u8>()?, [0, 2, 255]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        during("cast", || Self::apply(Op::Cast(dtype), &[Some(self)]))
    }

    /// As [`apply_all`](Self::apply_all), for an operation with one result.
    pub(crate) fn apply(op: Op, operands: &[Option<&Self>]) -> Result<Self> {
        Ok(Self::apply_all(op, operands)?.swap_remove(0))
    }

    /// Runs an operation, or records it if an operand is traced. A recorded operation still makes a dry run
    /// through its kernels, which gives the shapes and the errors of a direct call.
    ///
    /// An operation on a host application's buffer does both while a function is traced: its result has data,
    /// like any other that the function computes from captured tensors, but each run computes it anew.
    pub(crate) fn apply_all(op: Op, operands: &[Option<&Self>]) -> Result<Vec<Self>> {
        let device = &operands[0].expect("every operation has a first operand").device;
        let present = || operands.iter().flatten();
        let traced = present().find_map(|operand| operand.traced.as_ref());
        let stream = Stream::new(&device.gpu, if traced.is_some() { Mode::DryRun } else { Mode::Now });
        let arrays = Vec::from_iter(operands.iter().map(|operand| operand.map(|x| &*x.array)));
        let results = kernel::run(&stream, &op, &arrays)?;

        let tape = match traced {
            Some(traced) => Some(Arc::clone(&traced.tape)),
            None => Tape::active().filter(|tape| present().any(|x| x.as_operand().is_live_in(tape))),
        };
        let record = |tape: Arc<Tape>| {
            let operands = Vec::from_iter(operands.iter().map(|operand| operand.map(Self::as_operand)));
            tape.record(current_operation(), op, &operands, &results)
        };
        let mut nodes = tape.map(record).transpose()?.unwrap_or_default().into_iter();
        let tensor = |array: Array| match traced {
            Some(_) => Self { traced: nodes.next(), ..Self::new(device, array) },
            None => Self { recomputed: nodes.next(), ..Self::new(device, array) },
        };
        Ok(results.into_iter().map(tensor).collect())
    }

    fn as_operand(&self) -> Operand<'_> {
        let (traced, recomputed) = (self.traced.as_ref(), self.recomputed.as_ref());
        Operand { array: &self.array, traced, recomputed, scalar: self.scalar }
    }

    /// Checks that another operand is on this tensor's device.
    fn operand<'a>(&self, name: &str, other: &'a Self) -> Result<&'a Self> {
        if self.device != other.device {
            self.device.check_same(&format!("the input and {name}"), &other.device)?;
        }
        Ok(other)
    }

    /// Whether this is bytes with at most one scale, as the integer kernels take them.
    fn is_q8(&self) -> bool {
        self.dtype().is_byte() && self.array.quant_axis().is_none()
    }

    /// This tensor if it holds floats, else the `f32` that it stands for.
    fn to_float(&self) -> Result<Self> {
        if self.dtype().is_float() { Ok(self.clone()) } else { self.dequantize() }
    }

    /// This tensor, or the `f32` that it stands for if its scales run along an axis.
    fn with_one_scale(&self) -> Result<Self> {
        if self.array.quant_axis().is_some() { self.dequantize() } else { Ok(self.clone()) }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quantized = if self.array.encoding.is_some() { "quantized " } else { "" };
        let traced = if self.traced.is_some() { "traced " } else { "" };
        write!(f, "Tensor({traced}{quantized}{} {:?})", self.dtype(), self.shape())
    }
}
