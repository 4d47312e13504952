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

alias State = vec4i;

fn merge(a: State, b: State) -> State { return a + b; }

// Loads that are issued together, so that their latencies overlap.
const BURST = 8u;

// IEEE 754's products of whole numbers and a step. A device's own are those, unless it flushes the step.
fn times(sums: vec4f, step: f32) -> vec4f {
    var products = sums * step;
    if !are_ordinary(vec4f(step)) {
        for (var lane = 0u; lane < 4; lane++) { products = select(products, vec4f(exact_multiply(lane_of(sums, lane), step)), is_lane(lane)); }
    }
    return products;
}

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let lanes = known(LANES, params.lanes);
    // Neighbouring invocations belong to different teams, so that they read neighbouring channels.
    let stride = WORKGROUP / lanes;
    let lane = thread / stride;
    let team = workgroup * stride + thread % stride;
    let busy = team < params.teams;
    let first = team / params.columns * params.pixels * params.columns + team % params.columns;
    let input = x_encoding;
    let output = y_encoding;

    var low = State();
    var high = State();
    for (var start = lane; start < select(0, params.pixels, busy); start += BURST * lanes) {
        var found: array<vec2u, BURST>;
        for (var i = 0u; i < BURST; i++) {
            let pixel = start + i * lanes;
            found[i] = select(vec2u(0), x[first + min(pixel, params.pixels - 1) * params.columns], pixel < params.pixels);
        }
        for (var i = 0u; i < BURST; i++) {
            low += decode_i8(found[i].x);
            high += decode_i8(found[i].y);
        }
    }
    low = merge_team(low, thread, subgroup_size, stride, lanes);
    high = merge_team(high, thread, subgroup_size, stride, lanes);

    // The team's first two members each finish four channels.
    if busy && lane < 2 {
        let centered = vec4f(select(low, high, lane == 1) - input.zero * i32(params.pixels));
        y[2 * team + lane] = encode_i8(quantize_quad(times(centered, exact_divide(input.scale, f32(params.pixels))), output));
    }
}
