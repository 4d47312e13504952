//! Between tensors and the host's buffers.

use crate::{
    DType, Device, Tensor,
    error::{Result, during, ensure},
    gpu::{ALIGNMENT, BINDING_ALIGNMENT, Mode, Stream},
    kernel::{
        array::{Array, Layout},
        transfer::{export, is_stored_plainly},
    },
    op::Op,
    shape::Shape,
};

/// The values at the start of `slice` as a tensor: row-major, little-endian and without padding. A `bool` is a
/// byte, and true unless it is 0. [`Tensor::with_quant`] gives integers their scales.
///
/// The tensor uses the buffer in place if the slice starts at a multiple of 256, if the buffer has room to round
/// the values up to 16 bytes, and if the type is not `u8` or `bool`. Otherwise one dispatch copies them. So after
/// changing the buffer call this again, which is cheap.
///
/// A [`Program`](crate::Program) gives what a direct call of its function would. If the function captures a tensor
/// that uses the buffer in place, or calls this itself, every run reads the buffer anew and repeats all work that
/// depends on it, such as packing weights. To pack weights only once, copy them before the trace, as with `mul(1)`.
///
/// # Errors
/// If the buffer lacks `STORAGE`, if the slice starts at no multiple of 4, or if it is too short. Work on a buffer
/// that is mapped, destroyed or another device's fails in the call that queues it, and harms nothing else.
pub fn from_buffer(
    device: &Device,
    slice: wgpu::BufferSlice<'_>,
    dtype: DType,
    shape: impl AsRef<[usize]>,
) -> Result<Tensor> {
    during("wgpu30::from_buffer", || {
        let (raw, offset, shape) = (slice.buffer(), slice.offset(), Shape::new(shape.as_ref())?);
        let bytes = shape.elements() as u64 * dtype.size_in_bytes() as u64;
        let (usage, room, in_words) = (raw.usage(), raw.size() - offset, bytes.next_multiple_of(4));
        ensure!(usage.contains(wgpu::BufferUsages::STORAGE), "the buffer has {usage:?}, and needs STORAGE");
        ensure!(offset.is_multiple_of(4), "the slice starts at byte {offset}, which is no multiple of 4");
        ensure!(
            bytes <= slice.size(),
            "{dtype} {shape:?} takes {bytes} bytes, and the slice has {}",
            slice.size()
        );
        ensure!(
            in_words <= room,
            "shaders read {bytes} bytes as {in_words}, and the buffer ends after {room}"
        );

        let (stream, padded) = (Stream::new(&device.gpu, Mode::Now), bytes.next_multiple_of(ALIGNMENT));
        let lead = offset % BINDING_ALIGNMENT as u64;
        if bytes == 0 {
            return Ok(Tensor::new(device, Array::allocate(&stream, shape, dtype, Layout::Dense)?));
        }
        if lead == 0 && padded <= room && is_stored_plainly(dtype) {
            return Ok(Tensor::new(
                device,
                Array::dense(stream.memory.borrow(raw, offset, padded)?, shape, dtype),
            ));
        }
        let words = stream.memory.borrow(raw, offset - lead, lead + in_words)?;
        let words = Array::dense(words, Shape::new([(lead + in_words) as usize / 4])?, DType::I32);
        Tensor::apply(
            Op::Import { first: lead as u32 / 4, shape, dtype },
            &[Some(&Tensor::new(device, words))],
        )
    })
}

/// A buffer that starts with the tensor's values, laid out as for [`from_buffer`]. A quantized tensor gives its
/// integers. The buffer may be longer, and has `STORAGE`, `COPY_SRC` and `COPY_DST`.
///
/// If the tensor is already stored that way, this is its own buffer, so the host must not write to it while the tensor is in
/// use. tensor8 never reuses it, and it outlives the tensor.
///
/// # Errors
/// If the tensor stands for a value in a trace.
pub fn to_buffer(tensor: &Tensor) -> Result<wgpu::Buffer> {
    during("wgpu30::to_buffer", || {
        let stream = Stream::new(&tensor.device().gpu, Mode::Now);
        stream.queue.lend(&export(&stream, tensor.real_array()?)?)
    })
}
