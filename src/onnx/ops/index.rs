//! Operators that read or write at positions that a tensor lists. Each computes row-major positions, and calls
//! the gather kernel.

use super::{
    Call, Kernel, Operator,
    call::{axis, counting, sizes},
    operator::{op, single},
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
    shape::Shape,
    tensor::scan::Combine,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("GatherElements", gather_elements),
    op("GatherND", gather_nd),
    op("Scatter", scatter_elements),
    op("ScatterElements", scatter_elements),
    op("ScatterND", scatter_nd),
    op("MaxUnpool", max_unpool).host(&[2]),
];

/// Indices counted from the start of their axes. The last axis of `indices` cycles through `sizes`. Indices that
/// the host knows are checked, and the others are clamped.
fn resolve(indices: &Value, sizes: &[usize]) -> Result<Tensor> {
    ensure!(indices.ty.dtype() == DType::I32, "indices are int32 or int64, not {}", indices.ty);
    for (&index, &size) in indices.known().unwrap_or_default().iter().zip(sizes.iter().cycle()) {
        ensure!(
            (-(size as f64)..size as f64).contains(&index),
            "index {index} is beyond an axis of size {size}"
        );
    }
    if sizes.contains(&0) && !indices.shape().contains(&0) {
        bail!(InvalidArgument, "axes of sizes {sizes:?} have no position for indices {:?}", indices.shape());
    }
    let (indices, sizes) = (indices.tensor()?, list(indices, sizes)?);
    indices.less(0)?.select(&indices.add(&sizes)?, &indices)?.minimum(&sizes.sub(1)?)?.maximum(0)
}

/// Sizes as a tensor on the device of `like`. A single size becomes a scalar.
fn list(like: &Value, sizes: &[usize]) -> Result<Tensor> {
    let values = Vec::from_iter(sizes.iter().map(|&size| size as i32));
    Tensor::from_slice(like.device(), &values, if sizes.len() == 1 { vec![] } else { vec![sizes.len()] })
}

fn stride(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

/// The row-major position in `shape` of each element that `indices` pick along one axis.
pub(super) fn element_positions(shape: &[usize], indices: &Value, along: usize) -> Result<Tensor> {
    let (listed, rank) = (indices.shape(), shape.len());
    ensure!(
        listed.len() == rank && (0..rank).all(|axis| axis == along || listed[axis] <= shape[axis]),
        "indices of shape {listed:?} do not fit data of shape {shape:?} along axis {along}"
    );
    let mut starts = list(indices, &[0])?;
    for axis in (0..rank).filter(|&axis| axis != along && listed[axis] > 1) {
        let column = counting(indices.device(), listed[axis], rank - 1 - axis)?;
        starts = starts.add(&column.mul(stride(shape, axis) as i32)?)?;
    }
    resolve(indices, &[shape[along]])?.mul(stride(shape, along) as i32)?.add(&starts)
}

/// The slices that the tuples along the last axis of `indices` name, after `batch` shared axes.
struct Slices<'a> {
    /// How many slices the data holds.
    count: usize,
    /// The shape of one.
    shape: &'a [usize],
    /// Which slice each tuple names.
    picked: Tensor,
}

impl<'a> Slices<'a> {
    fn new(data: &'a [usize], indices: &Value, batch: usize) -> Result<Self> {
        let (&depth, tuples) = indices.shape().split_last().unwrap_or((&usize::MAX, &[]));
        ensure!(
            batch.saturating_add(depth) <= data.len() && tuples.starts_with(&data[..batch]),
            "indices of shape {:?} do not fit data of shape {data:?} with {batch} batch axes",
            indices.shape()
        );
        let (indexed, shape) = data.split_at(batch + depth);
        let (batches, sizes) = indexed.split_at(batch);
        let strides = Vec::from_iter((0..depth).map(|axis| stride(sizes, axis)));
        let mut picked = resolve(indices, sizes)?;
        picked = if depth == 1 {
            picked.reshape(tuples)?
        } else {
            picked.mul(&list(indices, &strides)?)?.sum(-1)?
        };
        if batch > 0 {
            let starts = counting(indices.device(), batches.iter().product(), 0)?
                .mul(sizes.iter().product::<usize>() as i32)?
                .reshape([batches, &vec![1; tuples.len() - batch]].concat())?;
            picked = picked.add(&starts)?;
        }
        Ok(Self { count: indexed.iter().product(), shape, picked })
    }
}

fn operands<'a>(call: &Call<'a>) -> Result<(&'a Value, &'a Value)> {
    Ok((call.input(0)?, call.input(1)?))
}

fn gather_elements(attributes: &mut Attributes) -> Result<Kernel> {
    let along = attributes.int("axis").unwrap_or(0);
    single(move |call| {
        let (x, indices) = operands(call)?;
        let positions = element_positions(x.shape(), indices, axis(along, x.shape().len())?)?;
        x.like(x.reshape(&[x.shape().iter().product()])?.tensor()?.gather(0, &positions)?)
    })
}

fn gather_nd(attributes: &mut Attributes) -> Result<Kernel> {
    let batch = attributes.size("batch_dims")?.unwrap_or(0);
    single(move |call| {
        let (x, indices) = operands(call)?;
        let Slices { count, shape, picked } = Slices::new(x.shape(), indices, batch)?;
        x.like(x.reshape(&[&[count], shape].concat())?.tensor()?.gather(0, &picked)?)
    })
}

/// What a scatter makes of an element and its updates.
#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Fold(Combine),
    Mean,
}

/// Writes row `i` of `updates` to row `positions[i]` of `rows`.
fn scatter(rows: &Tensor, positions: &Tensor, updates: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let positions = positions.reshape([updates.shape()[0]])?;
    let total =
        |rows: &Tensor, updates: &Tensor| rows.scatter_along(0, &positions, updates, Some(|a, b| a.add(b)));
    match reduction {
        Reduction::Replace => rows.scatter_along(0, &positions, updates, None),
        Reduction::Fold(combine) => rows.scatter_along(0, &positions, updates, Some(combine)),
        Reduction::Mean => {
            let ones = |x: &Tensor| Tensor::from_slice(x.device(), &[1], [])?.broadcast_to([x.shape()[0], 1]);
            let counts = total(&ones(rows)?, &ones(updates)?)?;
            // Each term is divided before the sum, which so cannot overflow.
            let shares = counts.gather(0, &positions)?;
            if rows.dtype() == DType::F32 {
                return total(
                    &rows.div(&counts.cast(DType::F32)?)?,
                    &updates.div(&shares.cast(DType::F32)?)?,
                );
            }
            let (rows, updates) = (rows.cast(DType::I32)?, updates.cast(DType::I32)?);
            let (whole, rest) = (
                total(&rows.div(&counts)?, &updates.div(&shares)?)?,
                total(&rows.rem(&counts)?, &updates.rem(&shares)?)?,
            );
            // Division truncates, and the mean of integers rounds down.
            whole.add(&rest.div(&counts)?)?.sub(&rest.rem(&counts)?.less(0)?.cast(DType::I32)?)
        }
    }
}

/// A clamped index would overwrite an element that the model did not name, so those of a scatter are checked.
fn check_range(call: &Call<'_>, indices: &Value, sizes: &[usize]) -> Result<()> {
    let (listed, limits) = (indices.tensor()?, list(indices, sizes)?);
    let outside = listed.greater_or_equal(&limits)?.or(&listed.less(&limits.neg()?)?)?;
    call.checks.forbid(&outside, &format!("an index is beyond the range of axes of sizes {sizes:?}"))
}

fn reduction(attributes: &mut Attributes) -> Result<Reduction> {
    let reductions = [
        ("none", Reduction::Replace),
        ("add", Reduction::Fold(|a, b| a.add(b))),
        ("mul", Reduction::Fold(|a, b| a.mul(b))),
        ("min", Reduction::Fold(|a, b| a.minimum(b))),
        ("max", Reduction::Fold(|a, b| a.maximum(b))),
        ("mean", Reduction::Mean),
    ];
    attributes.choice("reduction", &reductions)
}

/// The value as a matrix. Floats become `f32`, so that a reduction rounds once.
fn matrix(x: &Value, shape: [usize; 2]) -> Result<Tensor> {
    if x.ty.is_float() { x.tensor()?.dequantize() } else { x.tensor() }?.reshape(shape)
}

fn scatter_elements(attributes: &mut Attributes) -> Result<Kernel> {
    let (along, reduction) = (attributes.int("axis").unwrap_or(0), reduction(attributes)?);
    single(move |call| {
        let ((x, indices), updates) = (operands(call)?, call.input(2)?);
        let along = axis(along, x.shape().len())?;
        ensure!(
            updates.shape() == indices.shape(),
            "updates {:?} and indices {:?} differ in shape",
            updates.shape(),
            indices.shape()
        );
        let positions = element_positions(x.shape(), indices, along)?;
        check_range(call, indices, &[x.shape()[along]])?;
        let column = |x: &Value| matrix(x, [x.elements(), 1]);
        x.like(scatter(&column(x)?, &positions, &column(updates)?, reduction)?.reshape(x.shape())?)
    })
}

/// The indices are row-major positions in the result.
fn max_unpool(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(kernel) = attributes.filled("kernel_shape") else {
        bail!(Unsupported, "no attribute kernel_shape")
    };
    let rank = kernel.len();
    let (strides, pads) = (
        attributes.filled("strides").unwrap_or(vec![1; rank]),
        attributes.filled("pads").unwrap_or(vec![0; 2 * rank]),
    );
    single(move |call| {
        let (x, indices) = operands(call)?;
        ensure!(
            x.shape().len() == rank + 2
                && indices.shape() == x.shape()
                && strides.len() == rank
                && pads.len() == 2 * rank,
            "values {:?} and indices {:?} do not fit kernel {kernel:?}, strides {strides:?} and pads {pads:?}",
            x.shape(),
            indices.shape()
        );
        let size = |(axis, &size): (usize, &usize)| {
            axis.checked_sub(2).map_or(size as i64, |axis| {
                let span = (size as i64 - 1).saturating_mul(strides[axis]).saturating_add(kernel[axis]);
                span.saturating_sub(pads[axis]).saturating_sub(pads[rank + axis])
            })
        };
        let shape =
            call.integers(None, 2)?.unwrap_or_else(|| x.shape().iter().enumerate().map(size).collect());
        let shape = Shape::new(sizes(&shape)?)?;
        check_range(call, indices, &[shape.elements()])?;
        let zeros = Tensor::from_slice(call.device, &[0f32], [])?.broadcast_to([shape.elements(), 1])?;
        let positions = resolve(indices, &[shape.elements()])?;
        x.like(
            scatter(&zeros, &positions, &matrix(x, [x.elements(), 1])?, Reduction::Replace)?
                .reshape(&*shape)?,
        )
    })
}

fn scatter_nd(attributes: &mut Attributes) -> Result<Kernel> {
    let reduction = reduction(attributes)?;
    single(move |call| {
        let ((x, indices), updates) = (operands(call)?, call.input(2)?);
        let Slices { count, shape, picked } = Slices::new(x.shape(), indices, 0)?;
        let wanted = [picked.shape(), shape].concat();
        ensure!(
            updates.shape() == wanted,
            "the updates have shape {:?}, and must be {wanted:?}",
            updates.shape()
        );
        check_range(call, indices, &x.shape()[..x.shape().len() - shape.len()])?;
        let (width, tuples) = (shape.iter().product(), picked.shape().iter().product());
        x.like(
            scatter(&matrix(x, [count, width])?, &picked, &matrix(updates, [tuples, width])?, reduction)?
                .reshape(x.shape())?,
        )
    })
}
