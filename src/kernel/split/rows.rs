//! Splits reductions, softmax and the norms: between rows while there are several, and then within the one row.

use std::ops::Range;

use super::splitter::{Split, Splitter};
use crate::{
    dtype::DType,
    error::Result,
    gpu::Buffer,
    kernel::{
        array::Array,
        convert::cast,
        normalize::{Normalize, apply},
        reduce::Job,
    },
    op::{Op, normalize::Rows, reduce::Reduction},
    shape::Shape,
};

impl Splitter<'_> {
    pub fn reduce(
        &self,
        x: &Array,
        (reduction, correction): (Reduction, f32),
        reduced: &[bool],
        shape: &Shape,
    ) -> Result<Option<Array>> {
        let dtype = reduction.result_type(x.dtype, x.encoding.is_some());
        let as_reals = x.quant_axis().is_some() || (x.encoding.is_some() && x.dtype == DType::I32);
        let x = &if as_reals { self.run(&Op::Cast(DType::F32), [x])? } else { x.clone() };
        let kept = &kept_shape(x, reduced)?;
        let y = if let Some(split) = Split::outermost(kept, dtype) {
            self.assemble(&split, |range| {
                let shape = kept.with(split.axis, range.len())?;
                let op = Op::Reduce { reduction, correction, reduced: reduced.to_vec(), shape };
                self.run(&op, [&self.take(x, split.axis, &range)?])
            })?
        } else if x.shape.elements() > 1 {
            let job = Job::new(x, reduction, correction, x.shape.elements());
            cast(self.stream, &Array::dense(self.fold(&job, true)?, shape.clone(), job.computed), dtype)?
        } else {
            return Ok(None);
        };
        Ok(Some(Array { shape: shape.clone(), ..y }))
    }

    /// The minima and the maxima, concatenated along the first reduced axis. That small tensor has the same range as
    /// `x`.
    pub fn extremes(&self, x: &Array, reduced: &[bool]) -> Result<Option<Array>> {
        let kept = kept_shape(x, reduced)?;
        let axis = reduced.iter().position(|&reduced| reduced);
        let Some(axis) = axis.filter(|_| x.shape.elements() > 2 * kept.elements()) else { return Ok(None) };
        let [minima, maxima] = [Reduction::Min, Reduction::Max].map(|reduction| {
            self.run(
                &Op::Reduce { reduction, correction: 0.0, reduced: reduced.to_vec(), shape: kept.clone() },
                [x],
            )
        });
        self.run(&Op::Concat { axis, shape: kept.with(axis, 2)? }, [&minima?, &maxima?]).map(Some)
    }

    pub fn normalize(&self, x: &Array, job: &Normalize<'_>) -> Result<Option<Array>> {
        let (&Normalize { kind, epsilon, weight, bias, .. }, Rows { outer, length, inner }) = (job, job.rows);
        let floats = self.run(&Op::Cast(if x.dtype.is_float() { x.dtype } else { DType::F32 }), [x])?;
        let rows = &self.reshape(&floats, &[outer, length, inner])?;
        let y = if let Some(axis) = [0, 2].into_iter().find(|&axis| rows.shape[axis] > 1) {
            self.assemble(&Split::along(&rows.shape, rows.dtype, axis), |range| {
                let piece = self.take(rows, axis, &range)?;
                let op = Op::Normalize { kind, rows: Rows::along(&piece.shape, 1..2), epsilon };
                self.run_on(&op, &[Some(&piece), weight, bias])
            })?
        } else if length > 1 {
            let state = self.fold(&Job::new(rows, kind.reduction(), 0.0, length), false)?;
            let flat = |affine: &Array| self.reshape(&self.with_one_scale(affine)?, &[length]);
            let (weight, bias) = (weight.map(flat).transpose()?, bias.map(flat).transpose()?);
            self.assemble(&Split::along(&rows.shape, rows.dtype, 1), |range| {
                let part =
                    |affine: &Option<Array>| affine.as_ref().map(|all| self.take(all, 0, &range)).transpose();
                let (weight, bias, place) =
                    (part(&weight)?, part(&bias)?, Rows { length: range.len(), ..job.rows });
                let job = Normalize { rows: place, weight: weight.as_ref(), bias: bias.as_ref(), ..*job };
                apply(self.stream, &self.take(rows, 1, &range)?, &job, &state, length)
            })?
        } else {
            return Ok(None);
        };
        Ok(Some(Array { shape: x.shape.clone(), ..y }))
    }

    /// Reduces all of a job's elements, a piece at a time. Returns the result, or the partial result unless `finish`
    /// is set.
    fn fold(&self, job: &Job<'_>, finish: bool) -> Result<Buffer> {
        let length = job.x.shape.elements();
        let (flat, step) = (self.reshape(job.x, &[length])?, self.step(length, 0));
        let state = |range: Range<usize>| job.state_of(self.stream, &self.take(&flat, 0, &range)?);
        let states = (0..length).step_by(step).map(|start| state(start..length.min(start + step)));
        let shape = Shape::new([length.div_ceil(step), job.state_words()])?;
        job.merge(self.stream, &self.join(&shape, DType::I32, 0, states)?, step, finish)
    }
}

/// The shape of `x` with each reduced axis at size 1.
fn kept_shape(x: &Array, reduced: &[bool]) -> Result<Shape> {
    Shape::new(Vec::from_iter(
        x.shape.iter().zip(reduced).map(|(&size, &reduced)| if reduced { 1 } else { size }),
    ))
}
