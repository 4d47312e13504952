//! A convolution's sizes as the kernels see them. A transposed one may run by phases, which `wgsl/conv/geometry.wgsl` explains.

use crate::{
    dtype::DType,
    kernel::gemm::problem::{Image, Problem},
    op::{conv::ConvShape, window::Axis},
    shape::MAX_ELEMENTS,
};

/// The phases along one axis of a convolution that runs by phases. With a stride over the kernel's size, most would have no taps.
pub(super) fn period(axis: &Axis) -> usize {
    if axis.slide.dilation == 1 && axis.slide.stride <= axis.kernel { axis.slide.stride } else { 1 }
}

/// For an input and weights of these types.
pub(crate) fn problem(shape: &ConvShape, types: [DType; 2]) -> Problem {
    let axes = &shape.window.axes;
    let over_axes = |size: &dyn Fn(&Axis) -> usize| axes.iter().map(size).fold(1, usize::saturating_mul);
    let taps = |size: &dyn Fn(&Axis) -> usize| {
        let in_row = axes.last().map_or(1, size);
        [in_row, over_axes(size) / in_row]
    };
    let width = axes.last().filter(|_| !shape.window.is_pointwise()).map_or(1, |axis| axis.output);
    let image = Image { pixels: shape.pixels(), width, taps: taps(&|axis| axis.kernel) };
    let whole = Problem {
        rows: image.pixels,
        matrices: 1,
        groups: shape.groups,
        group_in: shape.group_in,
        group_out: shape.group_out,
        taps: image.taps,
        image: Some(image),
        types,
    };
    // Four taps of so few bytes share a chunk.
    if !shape.is_transposed() || (whole.is_bytes() && shape.groups * shape.group_in <= 4) {
        return whole;
    }

    let phased = Problem {
        rows: shape.batch.saturating_mul(over_axes(&|axis| axis.output.next_multiple_of(period(axis)))),
        matrices: over_axes(&period),
        taps: taps(&|axis| axis.kernel.div_ceil(period(axis))),
        ..whole
    };
    let work = |problem: &Problem| problem.rows as f64 * (problem.taps[0] * problem.taps[1]) as f64;
    let fits = phased.rows <= MAX_ELEMENTS
        && over_axes(&|axis| axis.kernel.saturating_mul(period(axis))) <= MAX_ELEMENTS;
    if fits && work(&phased) < work(&whole) { phased } else { whole }
}
