// Loads and stores rows whose length is a multiple of four, a quad at a time. Either side may be bytes.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weight: array<vec4f>;
@group(0) @binding(2) var<storage, read> bias: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> y: array<YQuad>;

// The positions in the row of an invocation's quad `i`.
fn places(i: u32, lane: u32, lanes: u32) -> vec4u { return (i * lanes + lane) * 4 + LANE; }

// A position past the end of the row loads its last quad. Without a branch, all of an invocation's loads overlap.
fn quad_at(at: vec4u) -> u32 { return min(at.x, params.length - 1) / 4; }

fn load(first: u32, at: vec4u, length: u32, nothing: vec4f) -> vec4f {
    var four = vec4f(decode_x(x[first / 4 + quad_at(at)]));
    if X_TYPE == I8 {
        // The XOR makes each real round as if it had been stored, and not fuse with the next operation.
        four = bitcast<vec4f>(bitcast<vec4u>((four - f32(params.x_zero)) * params.x_scale) ^ vec4u(params.zero));
    }
    return select(nothing, four, at.x < length);
}

fn load_weight(at: vec4u) -> vec4f { return weight[quad_at(at)]; }
fn load_bias(at: vec4u) -> vec4f { return bias[quad_at(at)]; }

fn store(first: u32, at: vec4u, length: u32, four: vec4f) {
    if at.x < length {
        var result = vec4<YValue>(four);
        if Y_TYPE == I8 { result = vec4<YValue>(quantize_quad(four, Encoding(params.y_scale, params.y_zero))); }
        y[first / 4 + at.x / 4] = encode_y(result);
    }
}
