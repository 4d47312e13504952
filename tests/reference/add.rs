//! The addition of Q8 tensors.

/// The documented fixed-point sum in steps of the result's scale, which must also be the real sum, rounded.
/// `ratios` are the operands' scales over that one, and `a` and `b` are less their zero points.
pub fn fixed_point(a: f64, b: f64, ratios: [f32; 2]) -> f64 {
    let ratios = ratios.map(f64::from);
    let unit = 2f64.powi(ratios[0].max(ratios[1]).log2().floor() as i32 - 21);
    let weights = ratios.map(|ratio| (ratio / unit).round_ties_even());
    let steps = (f64::from((a * weights[0] + b * weights[1]) as f32) * unit).round_ties_even();
    assert!((steps - (a * ratios[0] + b * ratios[1])).abs() <= 0.5 + 512.0 * unit);
    steps
}
