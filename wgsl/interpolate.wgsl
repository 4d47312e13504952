// Resizes one axis: [outer][length][inner] becomes [outer][count][inner], each position a weighted sum of
// `taps` others. The host works out the indices and the weights. An invocation writes one quad.

struct Params {
    length: u32,
    count: u32,
    inner: u32,
    elements: u32,
    // The value of a tap whose index is -1, which lies outside the input.
    fill: f32,
    taps: u32,
}

override TAPS = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> indices: array<i32>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<XQuad>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if quad < div_ceil(params.elements, 4) {
        let taps = known(TAPS, params.taps);
        let element = min(quad * 4 + LANE, vec4u(params.elements - 1));
        let row = element / params.inner;
        let first_tap = row % params.count * taps;
        let first = row / params.count * params.length * params.inner + element % params.inner;
        var sums = vec4f(0);
        for (var tap = 0u; tap < taps; tap++) {
            for (var lane = 0u; lane < 4; lane++) {
                let index = indices[first_tap[lane] + tap];
                let weight = weights[first_tap[lane] + tap];
                let at = first[lane] + u32(max(index, 0)) * params.inner;
                let value = select(pick_x(x[at / X_PER_WORD], at), params.fill, index < 0);
                // Skip a tap of zero weight, since 0 * infinity would make the sum NaN.
                sums = select(sums, vec4f(sums[lane] + select(value * weight, 0.0, weight == 0)), is_lane(lane));
            }
        }
        y[quad] = encode_x(sums);
    }
}
