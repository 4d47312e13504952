//! Sampling an image at positions that a tensor holds.

use super::{
    Kernel,
    call::{counting, sizes},
    operator::single,
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::positions},
    shape::check_listed,
};

#[derive(Clone, Copy)]
enum Filter {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

impl Filter {
    /// The `i32` position and the weight of each tap along one axis, for samples at `at`.
    fn taps(self, at: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
        // This keeps the taps within `i32`. The fraction of such a float is 0.
        let at = at.clamp(-1e9, 1e9)?;
        let first = if matches!(self, Self::Nearest) { at.round() } else { at.floor() }?;
        let offsets = match self {
            Self::Nearest => return Ok(vec![(first.cast(DType::I32)?, at.mul(0)?.add(1)?)]),
            Self::Linear => 0..=1,
            Self::Cubic => -1..=2,
        };
        let tap = |offset: i32| {
            const A: f32 = -0.75;
            let d = at.sub(&first)?.sub(offset)?.abs()?;
            let weight = match (self, offset) {
                (Self::Cubic, 0 | 1) => d.mul(A + 2.0)?.sub(A + 3.0)?.mul(&d)?.mul(&d)?.add(1),
                (Self::Cubic, _) => d.sub(5)?.mul(&d)?.add(8)?.mul(&d)?.sub(4)?.mul(A),
                _ => d.neg()?.add(1),
            };
            Ok((first.cast(DType::I32)?.add(offset)?, weight?))
        };
        offsets.map(tap).collect()
    }
}

/// Mirrors a position into `0..size`: about the centers of the edge pixels with `corners`, else about their outer sides.
fn reflect(position: &Tensor, size: i32, corners: bool) -> Result<Tensor> {
    let gap = i32::from(!corners);
    let period = (2 * (size - 1 + gap)).max(1);
    let phase = position.less(0)?.select(&position.neg()?.sub(gap)?, position)?.rem(period)?;
    phase.minimum(&phase.neg()?.add(period - gap)?)
}

/// Interpolates `f32` images `[batch, channels, ..]` into `[batch, samples, channels]`. For each spatial axis, `at` holds
/// the samples' positions in pixels, as `[batch, samples, 1]`. `corners` is as in [`reflect`].
fn interpolate(x: &Tensor, at: &[Tensor], filter: Filter, outside: Outside, corners: bool) -> Result<Tensor> {
    let (batch, channels, spatial) = (x.shape()[0], x.shape()[1], &x.shape()[2..]);
    let (pixels, samples) = (spatial.iter().product::<usize>(), at[0].shape()[1]);
    let rows = x.reshape([batch, channels, pixels])?.transpose(1, 2)?.reshape([batch * pixels, channels])?;

    // Each tap is a row of `rows`, a weight, and whether it lies within the image.
    let (one, always) =
        (Tensor::from_slice(x.device(), &[1f32], [])?, Tensor::from_slice(x.device(), &[true], [])?);
    let mut taps = vec![(counting(x.device(), batch, 2)?, one, always)];
    for (at, &size) in at.iter().zip(spatial) {
        let (mut joined, size) = (Vec::new(), size as i32);
        for (position, weight) in filter.taps(at)? {
            let within = match outside {
                Outside::Reflection => reflect(&position, size, corners),
                Outside::Zeros | Outside::Border => position.minimum(size - 1)?.maximum(0),
            }?;
            for (row, product, inside) in &taps {
                let inside = if outside == Outside::Zeros {
                    inside.and(&within.equal(&position)?)?
                } else {
                    inside.clone()
                };
                joined.push((row.mul(size)?.add(&within)?, product.mul(&weight)?, inside));
            }
        }
        taps = joined;
    }
    let mut terms = taps.iter().map(|(row, weight, inside)| {
        inside.select(&rows.gather(0, &row.reshape([batch, samples])?)?, 0)?.mul(weight)
    });
    let first = terms.next().expect("a filter has a tap")?;
    terms.try_fold(first, |sum, term| sum.add(&term?))
}

/// [`interpolate`] with a linear filter, and zeros around the images.
pub(super) fn linear_samples(x: &Tensor, at: &[Tensor]) -> Result<Tensor> {
    interpolate(x, at, Filter::Linear, Outside::Zeros, false)
}

pub(super) fn grid_sample(attributes: &mut Attributes) -> Result<Kernel> {
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let paddings =
        [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];
    let (filter, outside) =
        (attributes.choice("mode", &filters)?, attributes.choice("padding_mode", &paddings)?);
    let corners = attributes.flag("align_corners", false);
    single(move |call| {
        let (x, grid) = (call.input(0)?, call.input(1)?);
        let (batch, channels, spatial, outputs) = match (x.shape(), grid.shape()) {
            (&[batch, channels, ref spatial @ ..], &[grids, ref outputs @ .., axes])
                if grids == batch
                    && (1..=3).contains(&axes)
                    && [spatial.len(), outputs.len()] == [axes; 2] =>
            {
                (batch, channels, spatial, outputs)
            }
            (x, grid) => bail!(
                InvalidArgument,
                "a grid of shape {grid:?} does not fit 1-D to 3-D images of shape {x:?}"
            ),
        };
        let samples = outputs.iter().product::<usize>();
        let grid = grid.tensor()?.dequantize()?.reshape([batch, samples, spatial.len()])?;
        let in_pixels = |(axis, &size): (usize, &usize)| {
            // The grid lists the innermost axis first.
            let (column, size) = ((spatial.len() - 1 - axis) as isize, size as i32);
            let unit = grid.slice(2, column..=column)?.add(1)?;
            if corners { unit.mul(0.5)?.mul(size - 1) } else { unit.mul(size)?.sub(1)?.mul(0.5) }
        };
        let at = spatial.iter().enumerate().map(in_pixels).collect::<Result<Vec<_>>>()?;
        let sum = interpolate(&x.tensor()?.dequantize()?, &at, filter, outside, corners)?;
        x.like(sum.transpose(1, 2)?.reshape([&[batch, channels], outputs].concat())?)
    })
}

pub(super) fn affine_grid(attributes: &mut Attributes) -> Result<Kernel> {
    let corners = attributes.flag("align_corners", false);
    single(move |call| {
        let (theta, size) = (call.input(0)?, sizes(&call.input(1)?.integers()?)?);
        let (spatial, axes) = (size.get(2..).unwrap_or_default(), size.len().saturating_sub(2));
        ensure!(
            (2..=3).contains(&axes) && theta.shape() == [size[0], axes, axes + 1],
            "matrices of shape {:?} do not fit size {size:?}",
            theta.shape()
        );
        check_listed(spatial.iter().fold(axes + 1, |count, &size| count.saturating_mul(size)))?;
        let coordinate = |(&at, &size): (&usize, &usize)| match corners {
            true => (2.0 * at as f64 / (size - 1).max(1) as f64 - 1.0) as f32,
            false => ((2 * at + 1) as f64 / size as f64 - 1.0) as f32,
        };
        let point =
            |at: Vec<usize>| Vec::from_iter(at.iter().zip(spatial).rev().map(coordinate).chain([1.0]));
        let points = Vec::from_iter(positions(spatial).flat_map(point));
        let points = Tensor::from_slice(call.device, &points, [points.len() / (axes + 1), axes + 1])?;
        let grid = points.matmul(&theta.tensor()?.dequantize()?.transpose(1, 2)?)?;
        theta.like(grid.reshape([&size[..1], spatial, &[axes]].concat())?)
    })
}
