//! Reading a tensor's values: blocking, polled or awaited.

use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use super::{Tensor, device::Device};
use crate::{
    dtype::Element,
    error::{Result, during, ensure},
    gpu::{Download, Mode, Stream},
    kernel::{array::Array, transfer::readable},
};

impl Tensor {
    /// Waits for the values and returns them row-major. A quantized tensor gives its integers.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4], [2, 2])?;
    /// assert_eq!(x.transpose(0, 1)?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `T` is not the tensor's type, or if the tensor stands for a value in a trace.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        during("to_vec", || self.read()?.wait())
    }

    /// Starts to read what [`to_vec`](Self::to_vec) would return, with its errors, and does not wait. To read several
    /// tensors in one round trip to the GPU, start all of the reads before waiting for the first.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let y = Tensor::from_slice(&device, &[1, 2, 3], [3])?.mul(2)?;
    ///
    /// // Under any executor:
    /// assert_eq!(pollster::block_on(y.read::<i32>()?)?, [2, 4, 6]);
    ///
    /// // Or once a frame:
    /// let readback = y.read::<i32>()?;
    /// while !readback.is_ready() { /* draw */ }
    /// assert_eq!(readback.wait()?, [2, 4, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn read<T: Element>(&self) -> Result<Readback<T>> {
        during("read", || {
            let (held, wanted) = (self.dtype(), T::DTYPE);
            ensure!(
                held == wanted,
                "the tensor holds {held}, not {wanted}; `cast` or `dequantize` converts it"
            );
            self.start_reading()
        })
    }

    /// As [`to_vec`](Self::to_vec), into memory that the caller keeps. For a large tensor that is several times
    /// faster, because the system must map and clear each page of a new `Vec`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let mut values = [0; 3];
    /// Tensor::from_slice(&device, &[1, 2, 3], [3])?.mul(2)?.read_into(&mut values)?;
    /// assert_eq!(values, [2, 4, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`to_vec`](Self::to_vec), and if `values` has not exactly the tensor's number of elements. After any
    /// error, `values` is unchanged.
    pub fn read_into<T: Element>(&self, values: &mut [T]) -> Result<()> {
        during("read_into", || self.read()?.wait_into(values))
    }

    /// Starts to read the values of any type as bytes, row-major and little-endian.
    pub(crate) fn read_bytes(&self) -> Result<Readback<u8>> {
        self.start_reading()
    }

    fn start_reading<T>(&self) -> Result<Readback<T>> {
        let array = readable(&Stream::new(&self.device.gpu, Mode::Now), &self.array)?;
        let download = self.device.gpu.queue.download(&array.buffer)?;
        Ok(Readback { array, download, element: PhantomData, device: self.device.clone() })
    }
}

/// A tensor's values on their way to the host, from [`Tensor::read`]. Dropping it discards the values, and affects no other work.
///
/// It is a [`Future`] that needs no particular executor: while one is awaited, a thread of this crate polls
/// the device, or else the browser does.
#[must_use]
pub struct Readback<T> {
    array: Array,
    download: Download,
    element: PhantomData<fn() -> T>,
    device: Device,
}

impl<T: Element> Readback<T> {
    /// Whether [`wait`](Self::wait) would return at once, with the values or with an error. Never blocks.
    pub fn is_ready(&self) -> bool {
        self.device.gpu.queue.has_arrived(&self.download)
    }

    /// Blocks until the values are here.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn wait(self) -> Result<Vec<T>> {
        self.values()
    }

    /// As [`wait`](Self::wait), into memory that the caller keeps. See [`Tensor::read_into`].
    ///
    /// # Errors
    /// If the device is lost, or if `values` has not exactly the tensor's number of elements.
    pub fn wait_into(self, values: &mut [T]) -> Result<()> {
        during("read", || {
            let (shape, count) = (&self.array.shape, self.count());
            ensure!(
                values.len() == count,
                "shape {shape:?} holds {count} values, and the slice has {}",
                values.len()
            );
            self.array.collect(&self.device.gpu, &self.download, values)
        })
    }

    fn count(&self) -> usize {
        self.array.shape.elements() * self.array.dtype.size_in_bytes() / size_of::<T>()
    }

    fn values(&self) -> Result<Vec<T>> {
        // Zeroed pages come from the system untouched, so the threads that fill them share the cost of mapping them.
        let mut values = bytemuck::zeroed_vec(self.count());
        during("read", || self.array.collect(&self.device.gpu, &self.download, &mut values)).map(|()| values)
    }
}

impl<T: Element> Future for Readback<T> {
    type Output = Result<Vec<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_ready() {
            return Poll::Ready(self.values());
        }
        self.device.gpu.queue.wake_on_arrival(&self.download, context.waker());
        Poll::Pending
    }
}

impl<T> Drop for Readback<T> {
    fn drop(&mut self) {
        self.device.gpu.queue.cancel_wake(&self.download);
    }
}

impl<T> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback({} {:?})", self.array.dtype, self.array.shape)
    }
}
