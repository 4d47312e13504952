// Loads and stores rows whose length is a multiple of four, a quad at a time. Either side may be bytes.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weight: array<vec4f>;
@group(0) @binding(2) var<storage, read> bias: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> y: array<YQuad>;

// The positions in the row of an invocation's quad `i`.
fn places(i: u32, lane: u32, lanes: u32) -> vec4u { return (i * lanes + lane) * 4 + LANE; }

fn load(first: u32, at: vec4u, length: u32, nothing: vec4f) -> vec4f {
    if at.x >= length { return nothing; }
    let four = vec4f(decode_x(x[first / 4 + at.x / 4]));
    if X_TYPE != I8 { return four; }
    // The XOR makes each real round as if it had been stored, and not fuse with the next operation.
    return bitcast<vec4f>(bitcast<vec4u>((four - f32(params.x_zero)) * params.x_scale) ^ vec4u(params.zero));
}

fn store(first: u32, at: vec4u, length: u32, values: vec4f) {
    if at.x < length {
        var four = values;
        if has_weight() { four *= weight[at.x / 4]; }
        if has_bias() { four += bias[at.x / 4]; }
        var result = vec4<YValue>(four);
        if Y_TYPE == I8 {
            let encoding = Encoding(params.y_scale, params.y_zero);
            result = vec4<YValue>(vec4i(
                quantize_i8(four.x, encoding), quantize_i8(four.y, encoding), quantize_i8(four.z, encoding), quantize_i8(four.w, encoding),
            ));
        }
        y[first / 4 + at.x / 4] = encode_y(result);
    }
}
