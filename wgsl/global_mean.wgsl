// Global average pooling from bytes to bytes, in one dispatch. The result is that of `reduce` followed by a
// quantization, byte for byte.
//
// Input and output are channels-last. A team of `lanes` invocations owns eight channels of one image: its members
// stride over the pixels, and then merge. The host keeps the pixels few enough for an i32 to hold their sum.

struct Params {
    teams: u32,
    pixels: u32,
    // The groups of eight channels in a pixel.
    columns: u32,
    lanes: u32,
}

override LANES = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<vec2u>;
@group(0) @binding(1) var<storage, read> x_encoding: Encoding;
@group(0) @binding(2) var<storage, read> y_encoding: Encoding;
@group(0) @binding(3) var<storage, read_write> y: array<u32>;

struct State {
    low: vec4i,
    high: vec4i,
}

fn merge(a: State, b: State) -> State { return State(a.low + b.low, a.high + b.high); }

// Loads that are issued together, so that their latencies overlap.
const BURST = 8u;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let lanes = known(LANES, params.lanes);
    // Neighbouring invocations belong to different teams, so that they read neighbouring channels.
    let stride = WORKGROUP / lanes;
    let lane = thread / stride;
    let team = workgroup_index(grid) * stride + thread % stride;
    let busy = team < params.teams;
    let first = team / params.columns * params.pixels * params.columns + team % params.columns;

    var sums = State();
    for (var start = lane; start < select(0, params.pixels, busy); start += BURST * lanes) {
        var found: array<vec2u, BURST>;
        for (var i = 0u; i < BURST; i++) {
            let pixel = start + i * lanes;
            found[i] = select(vec2u(0), x[first + min(pixel, params.pixels - 1) * params.columns], pixel < params.pixels);
        }
        for (var i = 0u; i < BURST; i++) { sums = merge(sums, State(decode_i8(found[i].x), decode_i8(found[i].y))); }
    }
    sums = merge_through_memory(sums, thread, stride, lanes);

    // The team's first two members each finish four channels.
    if busy && lane < 2 {
        let centered = vec4f(select(sums.low, sums.high, lane == 1) - x_encoding.zero * i32(params.pixels));
        let step = exact_divide(x_encoding.scale, f32(params.pixels));
        y[2 * team + lane] = encode_i8(vec4i(
            quantize_i8(exact_multiply(centered.x, step), y_encoding),
            quantize_i8(exact_multiply(centered.y, step), y_encoding),
            quantize_i8(exact_multiply(centered.z, step), y_encoding),
            quantize_i8(exact_multiply(centered.w, step), y_encoding),
        ));
    }
}
