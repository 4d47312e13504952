//! Kernels that can find the range of their results as they write them. `wgsl/dynamic/measure.wgsl` explains how.
//!
//! No WGSL kernel on matrix units can: naga then picks the Vulkan memory model, under which its atomics on buffers are invalid.

use super::{array::Array, clear::cleared};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Dispatch, Stream,
        params::Params,
        shader::{Kernel, Variant, wgsl},
    },
    shape::Shape,
};

/// Two kernels with the same code, of which the second has one more binding, for the range.
pub(super) struct Measurable {
    pub plain: Kernel,
    pub measuring: Kernel,
}

/// The [`Measurable`] with these read-only bindings and one result.
macro_rules! measurable {
    ($name:literal, $code:expr, [$($read:ident),+], $params:expr) => {{
        use $crate::gpu::shader::{Access::{ReadWrite, Write}, Kernel};
        $crate::kernel::measure::Measurable {
            plain: Kernel { name: $name, code: $code, bindings: &[$($read,)+ Write], params: $params },
            measuring: Kernel {
                name: concat!($name, "_with_range"),
                code: $code,
                bindings: &[$($read,)+ Write, ReadWrite],
                params: $params,
            },
        }
    }};
}

pub(super) use measurable;

impl Measurable {
    pub fn variant(&'static self, measures: bool) -> Variant {
        if measures {
            measuring(&self.measuring)
        } else {
            self.plain.variant().with(wgsl!("dynamic/unmeasured"))
        }
    }
}

/// The variant of a kernel whose last binding is the range.
pub(super) fn measuring(kernel: &'static Kernel) -> Variant {
    kernel
        .variant()
        .with(wgsl!("dynamic/measure"))
        .constant("RANGE_BINDING", kernel.bindings.len() as u32 - 1)
}

/// The range of no values, for a kernel to widen.
pub(super) fn empty_range(stream: &Stream) -> Result<Array> {
    cleared(stream, Shape::new([2])?, DType::I32)
}

/// An operation's result, and its range if that was asked for and the kernel could find it.
pub(super) struct Measured {
    pub y: Array,
    pub range: Option<Array>,
}

impl From<Array> for Measured {
    fn from(y: Array) -> Self {
        Self { y, range: None }
    }
}

impl Measured {
    /// Prepares `y` for a dispatch. Only `f32` is measured, since the kernels see their results before any rounding.
    pub fn new(stream: &Stream, y: Array, wants_range: bool) -> Result<Self> {
        Ok(Self {
            range: (wants_range && y.dtype == DType::F32).then(|| empty_range(stream)).transpose()?,
            y,
        })
    }

    /// As [`Array::fill`]. `variant` is told whether to measure.
    pub fn fill(
        mut self,
        stream: &Stream,
        variant: impl FnOnce(bool) -> Variant,
        params: impl Params,
        inputs: &[&Buffer],
        workgroups: usize,
    ) -> Result<Self> {
        let (variant, range) = (variant(self.range.is_some()), self.range.as_ref().unwrap_or(&self.y));
        let outputs = &[&self.y.buffer, &range.buffer][..1 + usize::from(self.range.is_some())];
        self.y.kernel = Some(stream.dispatch(Dispatch { variant, params, inputs, outputs, workgroups })?);
        Ok(self)
    }
}
