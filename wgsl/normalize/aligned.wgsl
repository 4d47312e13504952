// Loads and stores rows whose length is a multiple of four, a quad at a time.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weight: array<vec4f>;
@group(0) @binding(2) var<storage, read> bias: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> y: array<XQuad>;

// The positions in the row of an invocation's quad `i`.
fn places(i: u32, lane: u32, lanes: u32) -> vec4u { return (i * lanes + lane) * 4 + LANE; }

fn load(first: u32, at: vec4u, length: u32, nothing: vec4f) -> vec4f {
    if at.x < length { return decode_x(x[first / 4 + at.x / 4]); }
    return nothing;
}

fn store(first: u32, at: vec4u, length: u32, values: vec4f) {
    if at.x < length {
        var four = values;
        if has_weight() { four *= weight[at.x / 4]; }
        if has_bias() { four += bias[at.x / 4]; }
        y[first / 4 + at.x / 4] = encode_x(four);
    }
}
