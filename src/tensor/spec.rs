//! What a program knows of an input before it runs.

use std::fmt;

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, ensure},
    gpu::{Mode, Stream},
    kernel::{
        array::{Array, Layout},
        encoding::Encoding,
        relayout::relayout,
    },
    shape::Shape,
};

/// The device, type, shape and quantization of a [`Program`](crate::Program)'s input.
///
/// Scales that were given as constants become part of the program, and every input must have the same. Scales
/// that were made on the GPU are read anew in each run.
#[derive(Clone)]
pub struct Spec {
    pub(super) device: Device,
    dtype: DType,
    shape: Vec<usize>,
    layout: Layout,
    encoding: Option<Encoding>,
}

impl Spec {
    /// A tensor without a quantization.
    pub fn new(device: &Device, dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self {
            device: device.clone(),
            dtype,
            shape: shape.as_ref().to_vec(),
            layout: Layout::Dense,
            encoding: None,
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// An array whose buffers are placeholders for the ones that a run supplies.
    pub(super) fn placeholder(&self) -> Result<Array> {
        let stream = Stream::new(&self.device.gpu, Mode::DryRun);
        let encoding = match &self.encoding {
            Some(known @ Encoding { constants: Some(_), .. }) => Some(known.clone()),
            Some(other) => {
                Some(Encoding { table: stream.allocate_large(other.table.bytes())?, ..other.clone() })
            }
            None => None,
        };
        let shape = Shape::new(self.shape.clone())?;
        let array = match self.layout {
            Layout::Dense => Array::allocate_large(&stream, shape, self.dtype),
            Layout::ChannelsLast => Array::allocate(&stream, shape, self.dtype, self.layout),
        };
        Ok(array?.encoded(encoding))
    }

    /// Input number `index`, checked and in the layout that the program reads.
    pub(super) fn admit(&self, index: usize, x: &Tensor) -> Result<Array> {
        self.device.check_same(&format!("the program and input {index}"), &x.device)?;
        ensure!(
            x.traced.is_none(),
            "input {index} stands for a value in a trace; call the traced function itself there"
        );
        let given = x.spec();
        ensure!(
            (given.dtype, &given.shape, given.encoding.is_some())
                == (self.dtype, &self.shape, self.encoding.is_some()),
            "input {index} is {given:?}, but the program was traced for {self:?}"
        );
        if let (Some(traced), Some(own)) = (&self.encoding, &given.encoding) {
            let same_form = (own.entries, own.granularity) == (traced.entries, traced.granularity)
                && (own.symmetric || !traced.symmetric);
            ensure!(
                if traced.constants.is_some() { traced.equals(own) } else { same_form },
                "input {index} is {given:?}, but the program was traced for {self:?}, with other scales"
            );
        }
        relayout(&Stream::new(&self.device.gpu, Mode::Now), &x.array, self.layout)
    }
}

impl Tensor {
    /// What a [`Program`](crate::Program) needs to know to take tensors like this one.
    pub fn spec(&self) -> Spec {
        Spec {
            layout: self.array.layout,
            encoding: self.array.encoding.clone(),
            ..Spec::new(&self.device, self.dtype(), self.shape())
        }
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)?;
        match self.encoding.as_ref().map(|encoding| (encoding.entries, encoding.scalar(self.dtype))) {
            Some((_, Some((scale, zero_point)))) => {
                write!(f, " with scale {scale} and zero point {zero_point}")
            }
            Some((entries, None)) => write!(f, " with {entries} scale(s)"),
            None => Ok(()),
        }
    }
}
