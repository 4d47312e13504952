//! Resize, and the table of the operators that resample images.

use super::{
    Call, Kernel, Operator,
    call::{axis, sizes},
    deform, integer,
    operator::{op, single},
    regions, sample,
};
use crate::{
    Alignment, Interpolation, Resize, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Resize", resize).host(&[1, 2, 3]),
    op("Upsample", upsample).host(&[1]),
    op("GridSample", sample::grid_sample),
    op("AffineGrid", sample::affine_grid).host(&[1]),
    op("RoiAlign", regions::roi_align).host(&[3]),
    op("MaxRoiPool", regions::max_roi_pool).host(&[2]).since(1),
    op("DeformConv", deform::deform_conv),
];

/// Picks one scale for all axes, where the aspect ratio is kept.
type Policy = Option<fn(f64, f64) -> f64>;

fn resize(attributes: &mut Attributes) -> Result<Kernel> {
    // Opset 10 has no region, and no choice of coordinates or rounding.
    let first_form = attributes.opset < 11;
    let roundings = [
        ("round_prefer_floor", Interpolation::Nearest),
        ("round_prefer_ceil", Interpolation::NearestTiesUp),
        ("floor", Interpolation::Floor),
        ("ceil", Interpolation::Ceil),
    ];
    let nearest =
        if first_form { Interpolation::Floor } else { attributes.choice("nearest_mode", &roundings)? };
    let cubic = Interpolation::Cubic(attributes.float("cubic_coeff_a").unwrap_or(-0.75));
    let interpolation = attributes
        .choice("mode", &[("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)])?;
    // A region replaces the alignment.
    let alignments = [
        ("half_pixel", Some(Alignment::HalfPixel)),
        ("half_pixel_symmetric", Some(Alignment::HalfPixelSymmetric)),
        ("pytorch_half_pixel", Some(Alignment::PytorchHalfPixel)),
        ("align_corners", Some(Alignment::Corners)),
        ("asymmetric", Some(Alignment::Asymmetric)),
        ("tf_half_pixel_for_nn", Some(Alignment::TfHalfPixel)),
        ("tf_crop_and_resize", None),
    ];
    let alignment = if first_form {
        Some(Alignment::Asymmetric)
    } else {
        attributes.choice("coordinate_transformation_mode", &alignments)?
    };
    let options = Resize::new(interpolation)
        .alignment(alignment.unwrap_or_default())
        .antialias(attributes.flag("antialias", false))
        .exclude_outside(attributes.flag("exclude_outside", false));
    let policy = attributes.choice::<Policy>(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))],
    )?;
    let (stated, fill) = (attributes.filled("axes"), attributes.float("extrapolation_value").unwrap_or(0.0));

    single(move |call| {
        let (x, rank) = (call.input(0)?, call.input(0)?.shape().len());
        let axes = stated.as_ref().map_or(Ok((0..rank).collect()), |axes| {
            axes.iter().map(|&listed| axis(listed, rank)).collect::<Result<Vec<_>>>()
        })?;
        let (shape, scales) = target(call, &axes, if first_form { 1 } else { 2 }, policy)?;
        if first_form && interpolation == nearest {
            return x.like(first_nearest(&x.tensor()?, &shape, &scales)?);
        }
        let mut options = options.clone().scales(scales);
        if alignment.is_none() {
            let (ends, mut regions) = (call.input(1)?.numbers()?, vec![(0.0, 1.0); rank]);
            ensure!(
                ends.len() == 2 * axes.len(),
                "roi {ends:?} is not two values for each of the axes {axes:?}"
            );
            axes.iter()
                .enumerate()
                .for_each(|(index, &axis)| regions[axis] = (ends[index], ends[axes.len() + index]));
            options = options.crop(regions, fill);
        }
        let y = x.tensor()?.resize(shape, &options)?;
        if x.ty.is_float() || y.dtype() == x.ty.dtype() {
            return x.like(y);
        }
        integer::require_24_bits(call, x, "interpolation")?;
        x.like(y.round()?)
    })
}

/// The operator that became `Resize` in opset 10. Before opset 9 its scales are an attribute.
fn upsample(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.floats("scales");
    attributes.opset = 10;
    let kernel = resize(attributes)?;
    Ok(Box::new(move |call| {
        let Some(scales) = &stated else { return kernel(call) };
        let scales = Value::host(
            call.device,
            ElementType::F32,
            &[scales.len()],
            scales.iter().map(|&scale| scale.into()),
        )?;
        kernel(&call.on([call.optional(0), Some(&scales)]))
    }))
}

/// Opset 10 rounds up along an axis that shrinks, and down along one that grows.
fn first_nearest(x: &Tensor, shape: &[usize], scales: &[f64]) -> Result<Tensor> {
    let options = |rounding, bound: fn(f64, f64) -> f64| {
        Resize::new(rounding)
            .alignment(Alignment::Asymmetric)
            .scales(scales.iter().map(|&scale| bound(scale, 1.0)).collect::<Vec<_>>())
    };
    let shrunk: Vec<usize> = x.shape().iter().zip(shape).map(|(&from, &to)| from.min(to)).collect();
    x.resize(shrunk, &options(Interpolation::Ceil, f64::min))?
        .resize(shape, &options(Interpolation::Floor, f64::max))
}

/// The result's shape and each axis's scale, from the scales at `position` or the sizes after them.
fn target(
    call: &Call<'_>,
    axes: &[usize],
    position: usize,
    policy: Policy,
) -> Result<(Vec<usize>, Vec<f64>)> {
    let given = |position: usize| call.optional(position).filter(|value| value.shape() != [0]);
    let (mut shape, count) =
        (call.input(0)?.shape().to_vec(), given(position).xor(given(position + 1)).map(Value::shape));
    ensure!(count == Some(&[axes.len()]), "it needs either a scale or a size for each of the axes {axes:?}");
    let targets: Vec<(usize, f64)> = match given(position) {
        Some(scales) => axes
            .iter()
            .zip(scales.numbers()?)
            .map(|(&axis, scale)| ((shape[axis] as f64 * scale) as usize, scale))
            .collect(),
        None => {
            let stretched = axes
                .iter()
                .zip(sizes(&call.input(position + 1)?.integers()?)?)
                .map(|(&axis, size)| (size, size as f64 / shape[axis].max(1) as f64));
            match policy.and_then(|pick| stretched.clone().map(|(_, scale)| scale).reduce(pick)) {
                Some(scale) => {
                    axes.iter().map(|&axis| ((shape[axis] as f64 * scale).round() as usize, scale)).collect()
                }
                None => stretched.collect(),
            }
        }
    };
    let mut scales = vec![1.0; shape.len()];
    axes.iter().zip(targets).for_each(|(&axis, target)| (shape[axis], scales[axis]) = target);
    Ok((shape, scales))
}
