//! A value at the capacity, and how it depends on the length.

use super::length::{Length, Linear};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::{ops::axis, port::ElementType, value::Value},
};

/// What a value gains when the length grows by one.
#[derive(Clone)]
pub(in crate::onnx) struct Growth {
    /// In the size of each axis. An axis that gains any is padded.
    pub(super) axes: Vec<usize>,
    /// In each number, if the host knows them and any of them grows. Otherwise this is empty.
    numbers: Vec<i64>,
}

impl Growth {
    pub fn none(x: &Value) -> Self {
        Self { axes: vec![0; x.shape().len()], numbers: Vec::new() }
    }

    pub(super) fn of_shape(shortest: &Value, longest: &Value, span: i64) -> Result<Self> {
        let [short, long] = [shortest, longest].map(Value::shape);
        // An axis of size 1 broadcasts and is squeezed, and an empty one has no position to repeat.
        let slope = |(&from, &to): (&usize, &usize)| {
            let gain = to.checked_sub(from).filter(|&gain| gain == 0 || from > 1)?;
            gain.is_multiple_of(span as usize).then_some(gain / span as usize)
        };
        match short.iter().zip(long).map(slope).collect::<Option<_>>().filter(|_| short.len() == long.len()) {
            Some(axes) => Ok(Self { axes, numbers: Vec::new() }),
            None => bail!(Unsupported, "shape {short:?} does not grow evenly to {long:?}"),
        }
    }

    pub(super) fn add_numbers(&mut self, shortest: &Value, longest: &Value, span: i64) -> Result<()> {
        let [short, long] = [shortest.numbers()?, longest.numbers()?];
        if short.iter().map(|number| number.to_bits()).eq(long.iter().map(|number| number.to_bits())) {
            return Ok(());
        }
        let slope = |(&from, &to): (&f64, &f64)| {
            let fits = from == to || from.abs().max(to.abs()) <= i32::MAX.into();
            (fits && (to - from) % span as f64 == 0.0).then_some((to - from) as i64 / span)
        };
        let is_integer = matches!(longest.ty, ElementType::I32 | ElementType::I64);
        match short.iter().zip(&long).map(slope).collect::<Option<_>>().filter(|_| is_integer) {
            Some(numbers) => self.numbers = numbers,
            None => bail!(Unsupported, "{short:?} does not grow evenly to {long:?}"),
        }
        Ok(())
    }

    /// The real part of a tensor at the capacity.
    pub fn crop(&self, x: Tensor, shortfall: usize) -> Result<Tensor> {
        let mut padded = self.axes.iter().enumerate().filter(|&(_, slope)| slope * shortfall > 0);
        padded.try_fold(x, |x, (axis, slope)| x.slice(axis as isize, ..-((slope * shortfall) as isize)))
    }

    /// What becomes of a value that the host knows at the capacity.
    pub fn shrink(&self, x: &Value, shortfall: usize) -> Result<Value> {
        if self.numbers.is_empty() {
            return Ok(x.clone());
        }
        let shrunk = |(number, slope): (f64, &i64)| number - (slope * shortfall as i64) as f64;
        Value::host(x.device(), x.ty, x.shape(), x.numbers()?.into_iter().zip(&self.numbers).map(shrunk))
    }
}

/// What the padding of a value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fill {
    /// The last real position of each axis.
    Copies,
    /// The same, but zeros along the last axis, as after a softmax. A row that is NaN may be so throughout.
    Zeros,
    Any,
}

#[derive(Clone)]
pub(super) struct Operand {
    pub value: Value,
    pub growth: Growth,
    pub fill: Fill,
}

impl Operand {
    pub fn exact(value: &Value, growth: Growth) -> Self {
        Self { value: value.clone(), growth, fill: Fill::Copies }
    }

    pub fn is_padded(&self) -> bool {
        self.padded_axes().next().is_some()
    }

    pub fn has_growing_numbers(&self) -> bool {
        !self.growth.numbers.is_empty()
    }

    pub fn padded_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.rank()).filter(|&axis| self.growth.axes[axis] > 0)
    }

    pub fn rank(&self) -> usize {
        self.growth.axes.len()
    }

    pub fn size(&self, axis: usize) -> Linear {
        Linear { at_capacity: self.value.shape()[axis] as i64, slope: self.growth.axes[axis] as i64 }
    }

    /// The slopes of an axis, which may count from the end, and of those after it.
    pub fn slopes_from(&self, first: i64) -> Result<&[usize]> {
        Ok(&self.growth.axes[axis(first, self.rank())?..])
    }

    /// The integers of a value that the host knows.
    pub fn integers(&self) -> Result<Vec<Linear>> {
        let slopes = self.growth.numbers.iter().copied().chain(std::iter::repeat(0));
        let linear = |(at_capacity, slope)| Linear { at_capacity, slope };
        Ok(self.value.integers()?.into_iter().zip(slopes).map(linear).collect())
    }

    /// Each of those at the shortest length, and at the capacity.
    pub fn at_ends(&self, length: &Length) -> Result<Vec<[i64; 2]>> {
        Ok(self.integers()?.into_iter().map(|number| [number.at(length.span), number.at_capacity]).collect())
    }

    /// The value with the numbers of this run, which the device computes if they grow.
    pub fn as_data(&self, length: &Length) -> Result<Value> {
        if !self.has_growing_numbers() {
            return Ok(self.value.clone());
        }
        let slopes = Tensor::from_i64(self.value.device(), &self.growth.numbers, self.value.shape())?;
        let mut data = self.value.like(self.value.tensor()?.sub(&slopes.mul(&length.shortfall)?)?)?;
        data.limit(self.at_ends(length)?.into_iter().flatten().map(i64::abs).max().unwrap_or(0) as f64);
        Ok(data)
    }

    /// As [`as_data`](Self::as_data), with [`Fill::Copies`].
    pub fn with_copies(&self, length: &Length) -> Result<Value> {
        let is_stale = |axis: &usize| match self.fill {
            Fill::Copies => false,
            Fill::Zeros => *axis == self.rank() - 1,
            Fill::Any => true,
        };
        let repeat = |x: Value, axis: usize| pick(&x, axis, &length.positions(self.size(axis))?);
        self.padded_axes().filter(is_stale).try_fold(self.as_data(length)?, repeat)
    }

    /// As [`as_data`](Self::as_data), with zeros in the padding of these axes, and copies in that of the others.
    pub fn with_zeros(&self, length: &Length, axes: impl Iterator<Item = usize>) -> Result<Value> {
        let clear =
            |x: Tensor, axis: usize| length.is_real(self.size(axis), self.rank() - 1 - axis)?.select(&x, 0);
        let x = self.with_copies(length)?;
        Ok(bounded(&x, x.like(axes.into_iter().try_fold(x.plain()?, clear)?)?))
    }
}

/// The positions of `x` along an axis that `indices` list.
pub(super) fn pick(x: &Value, axis: usize, indices: &Tensor) -> Result<Value> {
    Ok(bounded(x, x.like(x.tensor()?.gather(axis as isize, indices)?)?))
}

/// `part`, which holds no larger number than `whole` does, with the bound of that.
pub(super) fn bounded(whole: &Value, mut part: Value) -> Value {
    part.limit(whole.magnitude());
    part
}
