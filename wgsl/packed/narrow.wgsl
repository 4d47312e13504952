// Rounds the input of a product to f16, after any RMS norm. A workgroup owns one row.
//
// Activations may exceed the range of f16. So each row is divided by the power of two that brings its largest
// magnitude near 2^14, and `factors` holds what the product's sums must be multiplied by.

struct Params {
    rows: u32,
    quads: u32,
    normalizes: u32,
    has_weight: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<storage, read> x: array<vec4f>;
@group(0) @binding(1) var<storage, read> norm_weight: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> y: array<QuadF16>;
@group(0) @binding(3) var<storage, read_write> factors: array<f32>;

// The sum of the squares, and the largest weighted magnitude.
alias State = vec2f;

fn merge(a: State, b: State) -> State { return State(a.x + b.x, max(a.y, b.y)); }

fn weighted(four: vec4f, quad: u32) -> vec4f {
    if bool(params.has_weight) { return four * norm_weight[quad]; }
    return four;
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(grid);
    let quads = select(0, params.quads, row < params.rows);
    var state = State(0);
    for (var quad = thread; quad < quads; quad += WORKGROUP) {
        let four = x[row * quads + quad];
        let sizes = abs(weighted(four, quad));
        state = merge(state, State(dot(four, four), max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))));
    }
    state = merge_through_memory(state, thread, 1, WORKGROUP);

    let exponent = clamp(magnitude_bits(state.y) >> 23, 15, 254) - 14;
    for (var quad = thread; quad < quads; quad += WORKGROUP) {
        y[row * quads + quad] = encode_f16(weighted(x[row * quads + quad], quad) * from_bits((254 - exponent) << 23));
    }
    if thread == 0 && quads > 0 {
        let norm = select(1.0, inverseSqrt(state.x / f32(4 * quads) + params.epsilon), bool(params.normalizes));
        factors[row] = from_bits(exponent << 23) * norm;
    }
}
