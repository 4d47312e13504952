//! Operators that read or write at positions that a tensor lists. Each computes row-major positions, and calls
//! the one gather or scatter kernel.

use super::{
    Call, Kernel, Operator,
    call::{axis, counting},
    operator::{op, single},
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[op("GatherElements", gather_elements), op("GatherND", gather_nd)];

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
fn element_positions(shape: &[usize], indices: &Value, along: usize) -> Result<Tensor> {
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
