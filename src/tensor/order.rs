//! Top-k and sorting.

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    op::Op,
};

impl Tensor {
    /// The `k` largest values along an axis, from the largest down, and their `i32` positions.
    ///
    /// Equal values keep their order, and NaN is above infinity. A quantized tensor gives `f32`, and any other keeps its
    /// type.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let (values, positions) = Tensor::from_slice(&device, &[3, 9, 1, 9], [4])?.topk(3, 0)?;
    /// assert_eq!((values.to_vec::<i32>()?, positions.to_vec::<i32>()?), (vec![9, 9, 3], vec![1, 3, 0]));
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist or has fewer than `k` positions, or if the tensor does not fit half of a binding.
    pub fn topk(&self, k: usize, axis: isize) -> Result<(Self, Self)> {
        during("topk", || self.first_in_order(k, axis, true))
    }

    /// As [`topk`](Self::topk), for the largest values or the smallest.
    pub(crate) fn first_in_order(&self, k: usize, axis: isize, largest: bool) -> Result<(Self, Self)> {
        let length = self.shape()[self.array.shape.axis(axis)?];
        ensure!(k <= length, "k is {k}, and axis {axis} of shape {:?} has {length} positions", self.shape());
        let dtype = if self.quant().is_some() { DType::F32 } else { self.dtype() };
        let x = self.cast(if dtype.is_float() { DType::F32 } else { DType::I32 })?.transpose(axis, -1)?;
        let shape = x.array.shape.with(x.shape().len() - 1, k)?;
        let (values, positions) = if shape.elements() == 0 {
            (x.slice(-1, ..k as isize)?, Self::zeros(&self.device, DType::I32, &*shape)?)
        } else {
            let rows = x.reshape([shape.elements() / k, length])?;
            let results = Self::apply_all(Op::TopK { k, largest }, &[Some(&rows)])?;
            (results[0].reshape(&*shape)?, results[1].reshape(&*shape)?)
        };
        Ok((values.transpose(axis, -1)?.cast(dtype)?, positions.transpose(axis, -1)?))
    }
}
