//! Attention, a query at a time.

/// `softmax(scores) V` for one query. `values` has a row for each score. A query that sees no key gives zeros.
pub fn attend(scores: &[f64], values: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut sums = vec![0.0; values.len() / scores.len()];
    if highest == f64::NEG_INFINITY {
        return sums;
    }
    let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
    for (score, row) in scores.iter().zip(values.chunks(sums.len())) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += (score - highest).exp() / total * value);
    }
    sums
}
