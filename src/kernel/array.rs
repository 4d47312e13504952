//! A tensor's data as kernels see it: a buffer, and how to read it.

use std::sync::Arc;

use super::encoding::Encoding;
use crate::{
    dtype::{DType, Element},
    error::Result,
    gpu::{Buffer, Dispatch, Download, Gpu, Stream, params::Params, shader::Variant},
    op::{normalize::Rows, quant::Granularity},
    platform::thread,
    shape::Shape,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Row-major, as the shape reads.
    Dense,
    /// `[batch, spatial.., pitch]`, where the lanes between the channels and the [`pitch`] hold junk.
    ChannelsLast,
}

/// The elements from one pixel to the next in [`Layout::ChannelsLast`]. Channels are padded to a multiple of four
/// (a *quad*), and bytes to a multiple of 16 (a *chunk*). Up to four bytes stay in one word, or an RGB image
/// would take five times its size.
pub(crate) fn pitch(dtype: DType, channels: usize) -> usize {
    channels.next_multiple_of(if dtype.is_byte() && channels > 4 { 16 } else { 4 })
}

#[derive(Clone)]
pub(crate) struct Array {
    pub buffer: Buffer,
    pub shape: Shape,
    pub dtype: DType,
    pub layout: Layout,
    pub encoding: Option<Encoding>,
    /// The pipeline that computed the values.
    pub kernel: Option<Arc<str>>,
}

impl Array {
    /// An array for a dispatch to [`fill`](Self::fill).
    pub fn allocate(stream: &Stream, shape: Shape, dtype: DType, layout: Layout) -> Result<Self> {
        let buffer =
            stream.allocate(stored_elements(&shape, dtype, layout) * dtype.size_in_bytes() as u64)?;
        Ok(Self { layout, ..Self::dense(buffer, shape, dtype) })
    }

    /// A dense array that may be larger than a binding.
    pub fn allocate_large(stream: &Stream, shape: Shape, dtype: DType) -> Result<Self> {
        Ok(Self::dense(
            stream.allocate_large(shape.elements() as u64 * dtype.size_in_bytes() as u64)?,
            shape,
            dtype,
        ))
    }

    pub fn dense(buffer: Buffer, shape: Shape, dtype: DType) -> Self {
        Self { buffer, shape, dtype, layout: Layout::Dense, encoding: None, kernel: None }
    }

    /// `bytes` are row-major and little-endian.
    pub fn upload(stream: &Stream, bytes: &[u8], shape: Shape, dtype: DType) -> Result<Self> {
        Ok(Self::dense(stream.queue.upload(bytes, dtype.storage_mask())?, shape, dtype))
    }

    /// Waits for the download of this dense array, and copies it into `values`, which are of its own type or bytes.
    pub fn collect<T: Element>(&self, gpu: &Gpu, download: &Download, values: &mut [T]) -> Result<()> {
        let (share, mask) = (thread::copy_share(size_of_val(values)), self.dtype.storage_mask());
        gpu.collect(download, |stored| {
            let parts =
                stored[..size_of_val(values)].chunks(share).zip(values.chunks_mut(share / size_of::<T>()));
            thread::for_each("copy", parts, |(stored, values)| T::copy_from_device(stored, mask, values));
        })
    }

    /// Whether a host application controls the values or the scales.
    pub fn is_external(&self) -> bool {
        self.buffers().any(Buffer::is_external)
    }

    /// The buffer of the values, and that of the scales.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        [&self.buffer].into_iter().chain(self.encoding.as_ref().map(|encoding| &encoding.table))
    }

    /// Queues the dispatch that computes this array.
    pub fn fill(
        mut self,
        stream: &Stream,
        variant: Variant,
        params: impl Params,
        inputs: &[&Buffer],
        workgroups: usize,
    ) -> Result<Self> {
        self.kernel = Some(stream.dispatch(Dispatch {
            variant,
            params,
            inputs,
            outputs: &[&self.buffer],
            workgroups,
        })?);
        Ok(self)
    }

    pub fn encoded(self, encoding: Option<Encoding>) -> Self {
        Self { encoding, ..self }
    }

    /// Quantization parameters as an operand: an empty array with this encoding.
    pub fn qparams(dtype: DType, encoding: &Encoding) -> Result<Self> {
        let encoding = Encoding { granularity: Granularity::default(), ..encoding.clone() };
        Ok(Self::dense(encoding.table.clone(), Shape::new([0])?, dtype).encoded(Some(encoding)))
    }

    /// The array's encoding, or for plain values the one that changes nothing.
    pub fn encoding_or_identity(&self, stream: &Stream) -> Result<Encoding> {
        self.encoding.clone().map_or_else(|| Encoding::identity(stream, self.dtype), Ok)
    }

    /// Which elements each scale serves. Plain values count as having one.
    pub fn granularity(&self) -> Granularity {
        self.encoding.as_ref().map(|encoding| encoding.granularity).unwrap_or_default()
    }

    /// The axis that the scales vary along.
    pub fn quant_axis(&self) -> Option<usize> {
        self.granularity().axis
    }

    /// The [`pitch`] that this array has, or would have, in [`Layout::ChannelsLast`].
    pub fn pitch(&self) -> usize {
        pitch(self.dtype, self.shape[1])
    }

    /// The elements in the buffer from one position to the next, along each axis.
    pub fn strides(&self) -> Vec<usize> {
        let stride = |axis: usize| match (self.layout, axis) {
            (Layout::Dense, _) => self.shape.inner(axis),
            (Layout::ChannelsLast, 1) => 1,
            (Layout::ChannelsLast, _) => self.shape.inner(axis.max(1)) * self.pitch(),
        };
        (0..self.shape.len()).map(stride).collect()
    }

    /// The buffer as rows along an axis, which in a channels-last array is not that of the channels.
    pub fn rows_along(&self, axis: usize) -> Rows {
        let outer = (0..axis)
            .filter(|&other| other != 1 || self.layout == Layout::Dense)
            .map(|other| self.shape[other]);
        Rows { outer: outer.product(), length: self.shape[axis], inner: self.strides()[axis] }
    }

    /// Quads in the buffer, padding included.
    pub fn quads(&self) -> usize {
        stored_elements(&self.shape, self.dtype, self.layout).div_ceil(4) as usize
    }
}

fn stored_elements(shape: &Shape, dtype: DType, layout: Layout) -> u64 {
    match layout {
        Layout::Dense => shape.elements() as u64,
        Layout::ChannelsLast => (shape[0] * shape.inner(1)) as u64 * pitch(dtype, shape[1]) as u64,
    }
}
