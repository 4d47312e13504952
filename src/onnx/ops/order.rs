//! Scans, sorting and binary search. Each is a logarithmic number of gathers and elementwise steps over whole tensors.

use std::collections::{HashMap, hash_map::Entry};

use super::call::counting;
use crate::{Tensor, error::Result};

pub(super) type Combine = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Hillis and Steele's inclusive scan along an axis. `segments` holds a sorted key for each position of the axis, and
/// the scan restarts wherever that key changes.
pub(super) fn scan(x: &Tensor, along: usize, segments: Option<&Tensor>, combine: Combine) -> Result<Tensor> {
    let length = x.shape()[along];
    let column = [vec![length], vec![1; x.shape().len() - 1 - along]].concat();
    let (positions, mut y) = (counting(x.device(), length, 0)?, x.clone());
    for level in 0..length.next_power_of_two().ilog2() {
        let earlier = positions.sub(1 << level)?;
        let mut joins = earlier.greater_or_equal(0)?;
        if let Some(keys) = segments {
            joins = joins.and(&keys.gather(0, &earlier)?.equal(keys)?)?;
        }
        y = joins.reshape(&column)?.select(&combine(&y.gather(along as isize, &earlier)?, &y)?, &y)?;
    }
    Ok(y)
}

/// A stable bitonic sort along the last axis. Returns the sorted keys, which hold no NaN, and where each came from.
pub(super) fn sort(keys: &Tensor, descending: bool) -> Result<(Tensor, Tensor)> {
    let length = keys.shape().last().copied().unwrap_or(1);
    let positions = counting(keys.device(), length, 0)?;
    let (mut keys, mut order) = (keys.clone(), positions.broadcast_to(keys.shape())?);
    // Each merge starts by comparing mirrored positions, so every comparator puts its first key at the lower position.
    // The length then need not be a power of two: a position whose partner is beyond the end stays as it is.
    let merge = |level: u32| [(2i64 << level) - 1].into_iter().chain((0..level).rev().map(|bit| 1 << bit));
    let mut comparators = HashMap::new();
    for mask in (0..length.next_power_of_two().ilog2()).flat_map(merge) {
        if let Entry::Vacant(entry) = comparators.entry(mask) {
            let partner = positions.bit_xor(&Tensor::from_slice(keys.device(), &[mask as i32], [])?)?;
            let partner = partner.less(length as i32)?.select(&partner, &positions)?;
            entry.insert((partner.less(&positions)?, partner));
        }
        let (is_upper, partner) = &comparators[&mask];
        let (other_keys, other_order) = (keys.gather(-1, partner)?, order.gather(-1, partner)?);
        let precedes = if descending { other_keys.greater(&keys) } else { other_keys.less(&keys) }?;
        let swaps = other_keys.equal(&keys)?.and(&other_order.less(&order)?)?.or(&precedes)?.xor(is_upper)?;
        (keys, order) = (swaps.select(&other_keys, &keys)?, swaps.select(&other_order, &order)?);
    }
    Ok((keys, order))
}

/// For each of `0..targets`, how many values of the ascending `i32` vector are at most that.
pub(super) fn count_up_to(sorted: &Tensor, targets: usize) -> Result<Tensor> {
    let (length, targets) = (sorted.shape()[0], counting(sorted.device(), targets, 0)?);
    let mut count = targets.mul(0)?;
    for level in (0..(length + 1).next_power_of_two().ilog2()).rev() {
        let last = count.add((1 << level) - 1)?;
        let fits = last.less(length as i32)?.and(&sorted.gather(0, &last)?.less_or_equal(&targets)?)?;
        count = fits.select(&last.add(1)?, &count)?;
    }
    Ok(count)
}
