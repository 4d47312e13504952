// The S-shaped functions that activations are made of. spirv/curves.glsl is the GLSL version.

fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(1.0, small, x < 0) / (1 + small);
}

// 1 - erf(x) for x >= 0, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
fn error_tail(x: f32) -> f32 {
    let t = 1 / (1 + 0.3275911 * x);
    return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) * exp(-x * x);
}

fn normal_distribution(x: f32) -> f32 {
    let tail = 0.5 * error_tail(abs(x) * 0.70710678119);
    return select(1 - tail, tail, x < 0);
}
