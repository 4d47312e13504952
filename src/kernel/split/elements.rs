//! Splits the operations that move or map single elements.

use super::splitter::{Split, Splitter};
use crate::{
    dtype::DType,
    error::Result,
    kernel::{array::Array, encoding::Encoding, view::viewed_encoding},
    op::{
        Op,
        formula::Map,
        quant::Granularity,
        view::{View, broadcast_shape},
    },
    shape::Shape,
};

impl Splitter<'_> {
    /// A cast, or a quantization if there is a target encoding.
    pub fn convert(&self, x: &Array, dtype: DType, target: Option<Encoding>) -> Result<Option<Array>> {
        let blocked = |encoding: &&Encoding| encoding.granularity.block.is_some();
        let x =
            if target.iter().any(|target| blocked(&target)) { self.with_one_scale(x)? } else { x.clone() };
        let Granularity { axis: along, block } = target
            .iter()
            .chain(&x.encoding)
            .find(blocked)
            .map(|encoding| encoding.granularity)
            .unwrap_or_default();
        let split = |axis: usize| Split {
            granule: block.filter(|_| along == Some(axis)).unwrap_or(1),
            ..Split::along(&x.shape, dtype, axis)
        };
        let Some(split) = (0..x.shape.len()).map(split).find(Split::divides) else { return Ok(None) };
        let y = self.assemble(&split, |range| {
            let piece = self.take(&x, split.axis, &range)?;
            let Some(target) = &target else { return self.run(&Op::Cast(dtype), [&piece]) };
            let qparams = Array::qparams(dtype, &self.take_scales(target, &x.shape, split.axis, &range)?)?;
            self.run(&Op::Quantize(target.granularity), [&piece, &qparams])
        })?;
        Ok(Some(y.encoded(target)))
    }

    /// Splits an operation whose first `count` operands have the shape of its result, and one scale each.
    pub fn alike(&self, op: &Op, operands: &[&Array], count: usize, dtype: DType) -> Result<Option<Array>> {
        let (values, qparams) = operands.split_at(count);
        let Some(split) = Split::outermost(&values[0].shape, dtype) else { return Ok(None) };
        let piece = |range| {
            let pieces =
                values.iter().map(|x| self.take(x, split.axis, &range)).collect::<Result<Vec<_>>>()?;
            let operands = Vec::from_iter(pieces.iter().chain(qparams.iter().copied()).map(Some));
            self.run_on(op, &operands)
        };
        self.assemble(&split, piece).map(Some)
    }

    pub fn add_q8(&self, op: &Op, operands: &[&Array]) -> Result<Option<Array>> {
        let shape = broadcast_shape(&[&operands[0].shape, &operands[1].shape])?;
        let whole = |x: &Array| self.run(&Op::View(View::broadcast(&x.shape, &shape)?), [x]);
        self.alike(op, &[&whole(operands[0])?, &whole(operands[1])?, operands[2]], 2, operands[2].dtype)
    }

    pub fn map(&self, map: &Map, operands: &[&Array]) -> Result<Option<Array>> {
        if !map.views.is_empty() {
            let copy = |(x, view): (&&Array, &View)| self.run(&Op::View(view.clone()), [*x]);
            let copies = operands.iter().zip(&map.views).map(copy).collect::<Result<Vec<_>>>()?;
            let map = Map { views: Vec::new(), ..map.clone() };
            return self.run_on(&Op::Map(map), &Vec::from_iter(copies.iter().map(Some))).map(Some);
        }
        let Some(split) = Split::outermost(&map.shape, map.formula.dtype()) else { return Ok(None) };
        let piece = |range: std::ops::Range<usize>| {
            let part = |x: &&Array| match (split.axis + x.shape.len()).checked_sub(map.shape.len()) {
                // A formula reads the stored values, so the piece needs no scales.
                Some(own) if x.shape[own] > 1 => self.take(&Array::clone(x).encoded(None), own, &range),
                _ => Ok(Array::clone(x)),
            };
            let pieces = operands.iter().map(part).collect::<Result<Vec<_>>>()?;
            let map =
                Map { shape: map.shape.with(split.axis, range.len())?, channels_last: false, ..map.clone() };
            self.run_on(&Op::Map(map), &Vec::from_iter(pieces.iter().map(Some)))
        };
        self.assemble(&split, piece).map(Some)
    }

    /// First crops the source to the elements that the view reads, and only then splits the view.
    pub fn view(&self, x: &Array, view: &View) -> Result<Option<Array>> {
        let (plain, encoding) = (x.clone().encoded(None), viewed_encoding(x, view));
        let reach = |axis: usize| {
            let walks = view.axes.iter().zip(view.shape.iter());
            let distance = |(walk, size): (&Option<(usize, isize)>, &usize)| {
                walk.filter(|(source, _)| *source == axis).map(|(_, step)| step * (*size as isize - 1))
            };
            // Several of the view's axes may walk along this one, in either direction.
            let farthest = |way: fn(isize, isize) -> isize| {
                let distances = walks.clone().filter_map(distance);
                view.start[axis].saturating_add_signed(distances.map(|distance| way(distance, 0)).sum())
            };
            (axis, farthest(isize::min)..farthest(isize::max) + 1)
        };
        let y = if let Some((axis, range)) =
            (0..x.shape.len()).map(reach).find(|(axis, range)| range.len() < x.shape[*axis])
        {
            let mut view = view.clone();
            view.start[axis] -= range.start;
            self.run(&Op::View(view), [&self.take(&plain, axis, &range)?])?
        } else if let Some(split) = Split::outermost(&view.shape, x.dtype) {
            self.assemble(&split, |range| {
                let part =
                    View::slice(&view.shape, split.axis, &(range.start as isize..range.end as isize), 1)?;
                self.run(&Op::View(view.then(&part)), [&plain])
            })?
        } else {
            return Ok(None);
        };
        Ok(Some(y.encoded(encoding)))
    }

    /// Splits a gather or an interpolation. `op` makes the operation for a piece of a given shape. `lists` are the
    /// indices along `axis` of `x`, and any weights; in the result their leading axes replace that axis.
    pub fn gather(
        &self,
        x: &Array,
        lists: &[&Array],
        axis: usize,
        shape: &Shape,
        op: impl Fn(Shape) -> Op,
    ) -> Result<Option<Array>> {
        let listed = axis..axis + shape.len() + 1 - x.shape.len();
        let mut axes = Vec::from_iter((0..shape.len()).filter(|&own| shape[own] > 1));
        axes.sort_by_key(|own| listed.contains(own) == (x.shape.elements() > lists[0].shape.elements()));
        let Some(&own) = axes.first() else { return Ok(None) };
        let piece = |range| {
            let operands = if listed.contains(&own) {
                let lists = lists.iter().map(|list| self.take(list, own - axis, &range));
                [Ok(x.clone())].into_iter().chain(lists).collect::<Result<Vec<_>>>()?
            } else {
                let source = if own < axis { own } else { own + 1 - listed.len() };
                [self.take(x, source, &range)?].into_iter().chain(lists.iter().copied().cloned()).collect()
            };
            self.run_on(&op(shape.with(own, range.len())?), &Vec::from_iter(operands.iter().map(Some)))
        };
        self.assemble(&Split::along(shape, x.dtype, own), piece).map(Some)
    }
}
