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
    // Whether `inner` is a multiple of four, so that the lanes of a quad share their taps.
    in_quads: u32,
    // The quads in a pixel of each side, where bytes may have more padding than floats. 1 unless they are channels-last.
    x_pitch: u32,
    y_pitch: u32,
    // The encoding of an output of bytes.
    y_scale: f32,
    y_zero: i32,
    // 0, to stop the compiler from fusing operations.
    zero: u32,
}

override TAPS = GENERIC;
override IN_QUADS = GENERIC;
override X_PITCH = GENERIC;
override Y_PITCH = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> indices: array<i32>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<YQuad>;

// The first tap of an element of the output, and the index of position 0 of its line in the input.
fn locate(element: u32) -> vec2u {
    let row = element / params.inner;
    return vec2u(row % params.count * known(TAPS, params.taps), row / params.count * params.length * params.inner + element % params.inner);
}

fn locate_lane(quad: u32, lane: u32) -> vec2u {
    if bool(known(IN_QUADS, params.in_quads)) { return locate(quad * 4) + vec2u(0, lane); }
    return locate(min(quad * 4 + lane, params.elements - 1));
}

fn term(start: vec2u, tap: u32) -> f32 {
    let index = indices[start.x + tap];
    let weight = weights[start.x + tap];
    let at = start.y + u32(max(index, 0)) * params.inner;
    let value = select(pick_x(x[at / X_PER_WORD], at), params.fill, index < 0);
    // Skip a tap of zero weight, since 0 * infinity would make the sum NaN.
    return select(value * weight, 0.0, weight == 0);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if quad < div_ceil(params.elements, 4) {
        let starts = array(locate_lane(quad, 0), locate_lane(quad, 1), locate_lane(quad, 2), locate_lane(quad, 3));
        var sums = vec4f(0);
        for (var tap = 0u; tap < known(TAPS, params.taps); tap++) {
            sums += vec4f(term(starts[0], tap), term(starts[1], tap), term(starts[2], tap), term(starts[3], tap));
        }
        var result = vec4<YValue>(sums);
        if Y_TYPE == I8 {
            let stored = bitcast<vec4f>(bitcast<vec4u>(sums) ^ vec4u(params.zero));
            result = vec4<YValue>(quantize_quad(stored, Encoding(params.y_scale, params.y_zero)));
        }
        let pitch = known(X_PITCH, params.x_pitch);
        y[quad / pitch * known(Y_PITCH, params.y_pitch) + quad % pitch] = encode_y(result);
    }
}
