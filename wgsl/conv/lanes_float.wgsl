// The direct kernel's products for floats, with float or Q8 weights.

fn multiply_lanes(inputs: XQuad, weights: WQuad, zeros: vec4i) -> vec4f {
    return decode_x(inputs) * (vec4f(decode_w(weights)) - vec4f(zeros));
}
