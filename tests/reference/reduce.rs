//! Rows along any axes, and the textbook formulas over them.

use super::{index_of, positions};

/// The indices of the elements behind each result. Both are in row-major order.
pub fn rows(shape: &[usize], reduced: &[bool]) -> Vec<Vec<usize>> {
    let kept: Vec<usize> =
        shape.iter().zip(reduced).map(|(&size, &reduced)| if reduced { 1 } else { size }).collect();
    let mut rows = vec![Vec::new(); kept.iter().product()];
    for (index, at) in positions(shape).enumerate() {
        let row = at.iter().zip(reduced).map(|(&at, &reduced)| if reduced { 0 } else { at as isize });
        rows[index_of(row, &kept).unwrap()].push(index);
    }
    rows
}

pub fn mean(row: &[f64]) -> f64 {
    row.iter().sum::<f64>() / row.len() as f64
}

pub fn squares(row: &[f64], center: f64) -> f64 {
    row.iter().map(|value| (value - center).powi(2)).sum()
}

pub fn variance(row: &[f64], correction: f64) -> f64 {
    squares(row, mean(row)) / (row.len() as f64 - correction)
}

/// The index of the first largest value of `sign * value`.
pub fn best(row: &[f64], sign: f64) -> usize {
    (0..row.len()).fold(0, |best, index| if sign * row[index] > sign * row[best] { index } else { best })
}

pub fn log_sum_exp(row: &[f64]) -> f64 {
    let largest = row[best(row, 1.0)];
    largest + row.iter().map(|value| (value - largest).exp()).sum::<f64>().ln()
}
