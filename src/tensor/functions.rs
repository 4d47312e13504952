//! Elementwise functions that only the ONNX importer calls. Types follow the rules of the public ones.

use super::{Tensor, elementwise::Operand};
use crate::{
    dtype::DType,
    error::{Result, during},
    op::{Op, formula::Function},
};

impl Tensor {
    /// Makes each run of the program that is being traced fail, with its message, where one of these `i32` flags is positive.
    pub(crate) fn forbid_in_every_run(&self, messages: Vec<String>) -> Result<()> {
        self.traced.as_ref().expect("the flags are traced").make_check(messages)
    }

    /// How many of these `f32` values lie in each of [`HISTOGRAM_BINS`](crate::op::quant::HISTOGRAM_BINS) equal bins over a range.
    pub(crate) fn histogram(&self, low: f32, high: f32) -> Result<Self> {
        let values = self.reshape([self.array.shape.elements()])?;
        during("histogram", || Self::apply(Op::Histograms { low, high }, &[Some(&values)])?.sum(0))
    }

    /// The same stored bits as another type of the same size. A `u8` is stored as the `i8` that is 128 less.
    pub(crate) fn reinterpret(&self, dtype: DType) -> Result<Self> {
        during("reinterpret", || Self::apply(Op::Reinterpret(dtype), &[Some(self)]))
    }

    /// The remainder with the sign of the dividend, as C's `%` and `fmod`. An integer divided by 0 leaves 0.
    pub(crate) fn rem<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
        during("rem", || self.arithmetic(Function::Rem, [self.into(), other.into()]))
    }

    /// Both sides are integers, here and in the other bitwise functions.
    pub(crate) fn bit_and(&self, other: &Self) -> Result<Self> {
        during("bit_and", || self.arithmetic(Function::BitAnd, [self.into(), other.into()]))
    }

    pub(crate) fn bit_or(&self, other: &Self) -> Result<Self> {
        during("bit_or", || self.arithmetic(Function::BitOr, [self.into(), other.into()]))
    }

    pub(crate) fn bit_xor(&self, other: &Self) -> Result<Self> {
        during("bit_xor", || self.arithmetic(Function::BitXor, [self.into(), other.into()]))
    }

    /// A count that is negative or at least 32 shifts every bit out.
    pub(crate) fn shift_left(&self, count: &Self) -> Result<Self> {
        during("shift_left", || self.arithmetic(Function::ShiftLeft, [self.into(), count.into()]))
    }

    /// Shifts in copies of the sign bit. Counts are as for [`shift_left`](Self::shift_left).
    pub(crate) fn shift_right(&self, count: &Self) -> Result<Self> {
        during("shift_right", || self.arithmetic(Function::ShiftRight, [self.into(), count.into()]))
    }

    /// `log(1 + x)`, accurate near 0.
    pub(crate) fn log1p(&self) -> Result<Self> {
        during("log1p", || self.real(Function::Log1p, [self.into()]))
    }

    /// `e^x - 1`, accurate near 0.
    pub(crate) fn expm1(&self) -> Result<Self> {
        during("expm1", || self.real(Function::Expm1, [self.into()]))
    }

    pub(crate) fn atan(&self) -> Result<Self> {
        during("atan", || self.real(Function::Atan, [self.into()]))
    }
}
