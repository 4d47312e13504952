//! Compares a GPU's values with the CPU's.

/// Says how `found` differs from `expected` by more than `tolerance`, if it does. NaN and infinity must match.
pub fn difference(found: &[f32], expected: &[f32], tolerance: f32) -> Option<String> {
    if found.len() != expected.len() {
        return Some(format!("{} values, expected {}", found.len(), expected.len()));
    }
    let agree = |a: f32, b: f32| a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
    let mut wrong = (0..found.len()).filter(|&index| !agree(found[index], expected[index]));
    let first = wrong.next()?;
    Some(format!(
        "{} of {} values differ, first at {first}: {}, expected {}",
        1 + wrong.count(),
        found.len(),
        found[first],
        expected[first]
    ))
}
