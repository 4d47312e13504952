// Loads and stores rows of any length, an element at a time. The output is f32, since two rows of f16 could share a
// word.

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

// The positions in the row of an invocation's quad `i`. They are `lanes` apart, so that the team's loads coalesce.
fn places(i: u32, lane: u32, lanes: u32) -> vec4u { return (i * 4 + LANE) * lanes + lane; }

fn load(first: u32, at: vec4u, length: u32, nothing: vec4f) -> vec4f {
    var four = nothing;
    for (var j = 0u; j < 4; j++) {
        let element = first + at[j];
        if at[j] < length { four = select(four, vec4f(pick_x(x[element / X_PER_WORD], element)), is_lane(j)); }
    }
    return four;
}

fn load_weight(at: vec4u) -> vec4f {
    let own = min(at, vec4u(params.length - 1));
    return vec4f(weight[own.x], weight[own.y], weight[own.z], weight[own.w]);
}

fn load_bias(at: vec4u) -> vec4f {
    let own = min(at, vec4u(params.length - 1));
    return vec4f(bias[own.x], bias[own.y], bias[own.z], bias[own.w]);
}

fn store(first: u32, at: vec4u, length: u32, four: vec4f) {
    for (var j = 0u; j < 4; j++) {
        if at[j] < length { y[first + at[j]] = lane_of(four, j); }
    }
}
