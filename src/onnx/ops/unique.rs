//! The distinct values or slices of a tensor.

use super::{
    Kernel, Operator,
    call::{axis, counting},
    operator::op,
    select::positions_of,
};
use crate::{
    DType, Padding, Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, lower::MEASURES, port::ElementType, value::Value},
};

// `lower` adds a copy of the node that marks the distinct slices. Input 1 holds those marks, and input 2 their number.
pub(super) const OPERATORS: &[Operator] = &[op("Unique", unique).host(&[2]).outputs(4)];

/// Slices are sorted by each of their elements in turn.
const LARGEST_SLICE: usize = 256;

/// The stable lexicographic order of a matrix's rows, and for each sorted row whether it differs from the one before.
fn sorted_rows(rows: &Tensor) -> Result<(Tensor, Tensor)> {
    let [count, width] = [0, 1].map(|axis| rows.shape()[axis]);
    if width > LARGEST_SLICE {
        bail!(Limit, "slices of {width} elements exceed the limit of {LARGEST_SLICE}");
    }
    let mut order = counting(rows.device(), count, 0)?;
    for column in (0..width as isize).rev() {
        let keys = rows.slice(1, column..=column)?.reshape([count])?.gather(0, &order)?;
        order = order.gather(0, &keys.first_in_order(count, 0, false)?.1)?;
    }
    let (sorted, positions) = (rows.gather(0, &order)?, counting(rows.device(), count, 0)?);
    let differences =
        sorted.equal(&sorted.gather(0, &positions.sub(1)?)?)?.not()?.cast(DType::I32)?.sum(1)?;
    Ok((order, differences.greater(0)?.or(&positions.equal(0)?)?.cast(DType::I32)?))
}

fn unique(attributes: &mut Attributes) -> Result<Kernel> {
    let (stated, is_sorted, measures) =
        (attributes.int("axis"), attributes.flag("sorted", true), attributes.flag(MEASURES, false));
    Ok(Box::new(move |call| {
        let x = if stated.is_some() {
            call.input(0)?.clone()
        } else {
            call.input(0)?.reshape(&[call.input(0)?.elements()])?
        };
        let along = axis(stated.unwrap_or(0), x.shape().len())?;
        let (count, axes) =
            (x.shape()[along], (0..x.shape().len() as isize).filter(|&own| own != along as isize));
        let rows = x.plain()?.permute(Vec::from_iter([along as isize].into_iter().chain(axes)))?;
        let (order, is_first) = sorted_rows(&rows.reshape([count, x.elements() / count.max(1)])?)?;
        if measures {
            return Ok(vec![Value::new(ElementType::I32, is_first)?]);
        }
        let starts = positions_of(call.input(1)?, call.input(2)?)?;
        let distinct = starts.shape()[0];
        let mut counts =
            starts.pad([(0, 1)], Padding::Constant(count as f64))?.slice(0, 1..)?.sub(&starts)?;
        let (mut firsts, mut groups) = (order.gather(0, &starts)?, is_first.cumsum(0)?.sub(1)?);
        // Sorting a permutation gives its inverse.
        let inverse =
            |permutation: &Tensor| Ok(permutation.first_in_order(permutation.shape()[0], 0, false)?.1);
        if !is_sorted {
            let (in_order, moved) = firsts.first_in_order(distinct, 0, false)?;
            (firsts, counts, groups) =
                (in_order, counts.gather(0, &moved)?, inverse(&moved)?.gather(0, &groups)?);
        }
        let values = x.like(x.plain()?.gather(along as isize, &firsts)?);
        let indices = [firsts, groups.gather(0, &inverse(&order)?)?, counts]
            .map(|list| Value::new(ElementType::I64, list));
        [values].into_iter().chain(indices).collect()
    }))
}
