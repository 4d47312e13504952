//! Operations that pick and reorder elements along straight lines: permute, slice and broadcast.

use std::ops::{Bound, RangeBounds};

use crate::{
    error::{Result, ensure},
    shape::Shape,
};

/// Where each element of a result lies in its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub shape: Shape,
    /// For each axis of the result, the source's axis that it walks along and by how much. `None` repeats.
    pub axes: Vec<Option<(usize, isize)>>,
    /// The position of the first element in the source.
    pub start: Vec<usize>,
}

impl View {
    pub fn whole(shape: &Shape) -> Self {
        Self {
            shape: shape.clone(),
            axes: (0..shape.len()).map(|axis| Some((axis, 1))).collect(),
            start: vec![0; shape.len()],
        }
    }

    pub fn permute(source: &Shape, order: &[isize]) -> Result<Self> {
        let axes = order.iter().map(|&axis| source.axis(axis)).collect::<Result<Vec<_>>>()?;
        ensure!(
            axes.len() == source.len() && (0..source.len()).all(|axis| axes.contains(&axis)),
            "order {order:?} does not name each axis of shape {source:?} once"
        );
        let shape = Shape::new(axes.iter().map(|&axis| source[axis]).collect::<Vec<_>>())?;
        Ok(Self {
            shape,
            axes: axes.into_iter().map(|axis| Some((axis, 1))).collect(),
            start: vec![0; source.len()],
        })
    }

    /// Every `step`-th position of `range`, from its last one if the step is negative.
    pub fn slice(source: &Shape, axis: usize, range: &impl RangeBounds<isize>, step: isize) -> Result<Self> {
        ensure!(step != 0, "step is 0 on axis {axis}");
        let size = source[axis] as isize;
        let place =
            |at: isize, past: isize| at.saturating_add(if at < 0 { size } else { 0 }).saturating_add(past);
        let start = match range.start_bound() {
            Bound::Included(&at) => place(at, 0),
            Bound::Excluded(&at) => place(at, 1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&at) => place(at, 1),
            Bound::Excluded(&at) => place(at, 0),
            Bound::Unbounded => size,
        };
        ensure!(
            0 <= start && start <= end && end <= size,
            "positions {start}..{end} are not a range within axis {axis} of shape {source:?}"
        );

        let count = ((end - start) as usize).div_ceil(step.unsigned_abs());
        let mut view = Self { shape: source.with(axis, count)?, ..Self::whole(source) };
        // A step that is never taken must not overflow when views are composed.
        view.axes[axis] = Some((axis, if count > 1 { step } else { 1 }));
        view.start[axis] = if step > 0 || count == 0 { start } else { end - 1 } as usize;
        Ok(view)
    }

    /// NumPy's rule: axes line up from the last, and one of size 1 repeats.
    pub fn broadcast(source: &Shape, shape: &Shape) -> Result<Self> {
        let fits = source.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        ensure!(fits && source.len() <= shape.len(), "shape {source:?} does not broadcast to {shape:?}");
        let walks = |axis: usize| {
            (axis + source.len())
                .checked_sub(shape.len())
                .filter(|&own| source[own] == shape[axis])
                .map(|own| (own, 1))
        };
        Ok(Self {
            shape: shape.clone(),
            axes: (0..shape.len()).map(walks).collect(),
            start: vec![0; source.len()],
        })
    }

    /// A reshape as a view, if it only adds or removes axes of size 1.
    pub fn reshape(source: &Shape, shape: &Shape) -> Option<Self> {
        let long_axes = |shape: &Shape| Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] != 1));
        let (from, to) = (long_axes(source), long_axes(shape));
        let walk = |axis: usize| to.iter().position(|&own| own == axis).map(|index| (from[index], 1));
        from.iter().map(|&axis| source[axis]).eq(to.iter().map(|&axis| shape[axis])).then(|| Self {
            shape: shape.clone(),
            axes: (0..shape.len()).map(walk).collect(),
            start: vec![0; source.len()],
        })
    }

    /// A reshape as a view, if it merges no two axes.
    pub fn split_axes(source: &Shape, shape: &Shape) -> Option<Self> {
        let mut long_axes = (0..source.len()).filter(|&axis| source[axis] != 1);
        // The source's axis that is being split, and how many of its positions one step of the result's covers.
        let (mut axis, mut step) = (0, 1);
        let walk = |&size: &usize| {
            if size == 1 {
                return Some(None);
            }
            if step == 1 {
                (axis, step) = long_axes.next().map(|axis| (axis, source[axis]))?;
            }
            step = step.checked_div(size).filter(|_| step.is_multiple_of(size))?;
            Some(Some((axis, step as isize)))
        };
        let axes = shape.iter().map(walk).collect::<Option<_>>()?;
        Some(Self { shape: shape.clone(), axes, start: vec![0; source.len()] })
    }

    /// The one view that gives what `outer` gives of this one.
    pub fn then(&self, outer: &Self) -> Self {
        let mut start = self.start.clone();
        for (walk, &skipped) in self.axes.iter().zip(&outer.start) {
            if let Some((axis, step)) = *walk {
                start[axis] = start[axis].saturating_add_signed(step * skipped as isize);
            }
        }
        let through =
            |&(middle, by): &(usize, isize)| self.axes[middle].map(|(axis, step)| (axis, step * by));
        Self {
            shape: outer.shape.clone(),
            axes: outer.axes.iter().map(|walk| walk.as_ref().and_then(through)).collect(),
            start,
        }
    }

    /// The view without its repeats: each axis that repeats has size 1, except for `kept`.
    pub fn distinct_but(&self, kept: usize) -> Result<Self> {
        let size = |axis: usize| if self.axes[axis].is_none() && axis != kept { 1 } else { self.shape[axis] };
        Ok(Self { shape: Shape::new(Vec::from_iter((0..self.shape.len()).map(size)))?, ..self.clone() })
    }

    /// Whether both pick the same elements. What an axis of size 1 walks along makes no difference.
    pub fn reads_as(&self, other: &Self) -> bool {
        let walks_alike = |axis: usize| self.shape[axis] == 1 || self.axes[axis] == other.axes[axis];
        (&self.shape, &self.start) == (&other.shape, &other.start) && (0..self.shape.len()).all(walks_alike)
    }

    /// Whether the result's last axis of several positions repeats, or walks along that of `source`.
    pub fn keeps_last_axis(&self, source: &Shape) -> bool {
        let last = |shape: &Shape| shape.iter().rposition(|&size| size > 1);
        last(&self.shape).and_then(|own| self.axes[own]).is_none_or(|(axis, _)| Some(axis) == last(source))
    }

    /// Whether every element of `source` is in the result.
    pub fn keeps_all(&self, source: &Shape) -> bool {
        self.shape.elements() > 0
            && (0..source.len()).all(|axis| source[axis] == 1 || self.survivor(source, axis).is_some())
    }

    /// The result's axis that is the whole of `axis` in `source`, unchanged.
    pub fn survivor(&self, source: &Shape, axis: usize) -> Option<usize> {
        self.axes
            .iter()
            .position(|&walk| walk == Some((axis, 1)))
            .filter(|&own| self.shape[own] == source[axis])
    }
}

/// The shape that all of these broadcast to.
pub(crate) fn broadcast_shape(shapes: &[&[usize]]) -> Result<Shape> {
    let mut sizes = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for (joint, &size) in
        shapes.iter().flat_map(|shape| (0..sizes.len()).rev().zip(shape.iter().rev())).collect::<Vec<_>>()
    {
        ensure!(
            size == 1 || sizes[joint] == 1 || sizes[joint] == size,
            "shapes {shapes:?} do not broadcast: sizes {} and {size} meet",
            sizes[joint]
        );
        sizes[joint] = if size == 1 { sizes[joint] } else { size };
    }
    Shape::new(sizes)
}
