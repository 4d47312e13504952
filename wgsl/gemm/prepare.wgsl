// Builds a layer's `Table` from its encodings, its bias and the sum of each filter.
// An invocation works out the constants of one output channel. The host keeps the result with the weights.

struct Params {
    channels: u32,
    matrices: u32,
    // Channel c uses entry c % weight_entries of the weights' encodings.
    weight_entries: u32,
    // Products in one sum.
    depth: u32,
    // The stored bytes that each of `weight_sums` adds up, padding included, and the distance between the sums of two matrices.
    summed: u32,
    sums_pitch: u32,
    bias: u32,
    result: u32,
    low: f32,
    high: f32,
    sum_low: f32,
    sum_high: f32,
    // The fields of a `Gate`.
    curve: u32,
    gate_constant: f32,
    gate_linear: f32,
    gate_cubic: f32,
}

const NO_BIAS = 0u;
const INTEGER_BIAS = 1u;
const FLOAT_BIAS = 2u;

const FLOAT_RESULT = 0u;
const INTEGER_RESULT = 1u;
const BYTE_RESULT = 2u;

@group(0) @binding(0) var<storage, read> x_encoding: Encoding;
@group(0) @binding(1) var<storage, read> w_encodings: array<Encoding>;
@group(0) @binding(2) var<storage, read> y_encoding: Encoding;
@group(0) @binding(3) var<storage, read> weight_sums: array<i32>;
@group(0) @binding(4) var<storage, read> bias: array<i32>;
@group(0) @binding(5) var<storage, read> residual_encoding: Encoding;
@group(0) @binding(6) var<storage, read> last_encoding: Encoding;
@group(0) @binding(7) var<storage, read_write> table: Table;

fn write_head() {
    table.padding = encode_i8(vec4i(x_encoding.zero));
    table.float_bounds = vec2f(params.low, params.high);
    table.integer_bounds = vec2i(to_i32(ceil(params.low)), to_i32(floor(params.high)));
    table.zero = 0;
    table.sum_bounds = vec2f(params.sum_low, params.sum_high);
    table.encoding = last_encoding;
    table.gate = Gate(vec3f(params.gate_constant, params.gate_linear, params.gate_cubic), params.curve);
    // Exact divisions are slow, and a dynamically quantized layer comes here on every run.
    if params.result == BYTE_RESULT {
        table.bytes = byte_range(y_encoding, params.low, params.high);
        var addition = plan_addition(y_encoding, residual_encoding, last_encoding, params.sum_low, params.sum_high);
        addition.offset += (y_encoding.zero - i32(ROUNDER_BITS)) * addition.a_weight;
        table.addition = addition;
    }
}

// One lane of `Channels`.
struct Channel {
    offset: i32,
    scale: f32,
    large_bias: i32,
    float_bias: f32,
    weight_zero: i32,
}

fn channel_of(matrix: u32, channel: u32) -> Channel {
    let w = w_encodings[channel % params.weight_entries];
    var out = Channel(0, 0, 0, 0, w.zero);
    if x_encoding.zero != 0 {
        out.offset = -x_encoding.zero * (weight_sums[matrix * params.sums_pitch + channel] - w.zero * i32(params.summed));
    }
    var whole = 0;
    if params.bias != NO_BIAS { whole = bias[channel]; }

    out.scale = exact_multiply(x_encoding.scale, w.scale);
    if params.bias == FLOAT_BIAS && params.result == FLOAT_RESULT {
        out.float_bias = bitcast<f32>(whole);
        whole = 0;
    } else if params.bias == FLOAT_BIAS {
        whole = quantize_i32(bitcast<f32>(whole), Encoding(out.scale, 0));
    }
    if params.result == BYTE_RESULT { out.scale = tame(exact_divide(out.scale, y_encoding.scale)); }

    // Within this bound, adding the bias to any possible sum cannot overflow an i32.
    let headroom = I32_MAX - i32(min(params.depth, 33025) * 255 * 255);
    let small = params.depth <= 33025 && -headroom <= whole && whole <= headroom;
    out.large_bias = select(whole, 0, small);
    out.offset += select(0, whole, small);
    return out;
}

// Writes to different lanes of one vector would race. So channels are collected here, and one invocation in four
// stores the quad.
var<workgroup> lanes: array<Channel, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let pitch = div_ceil(params.channels, 4) * 4;
    let matrix = index / pitch;
    if matrix < params.matrices { lanes[thread] = channel_of(matrix, min(index % pitch, params.channels - 1)); }
    workgroupBarrier();

    if matrix < params.matrices && thread % 4 == 0 {
        let a = lanes[thread];
        let b = lanes[thread + 1];
        let c = lanes[thread + 2];
        let d = lanes[thread + 3];
        table.quads[index / 4] = Channels(
            vec4(a.offset, b.offset, c.offset, d.offset),
            vec4(a.scale, b.scale, c.scale, d.scale),
            vec4(a.large_bias, b.large_bias, c.large_bias, d.large_bias),
            vec4(a.float_bias, b.float_bias, c.float_bias, d.float_bias),
            vec4(a.weight_zero, b.weight_zero, c.weight_zero, d.weight_zero),
        );
    }
    if index == 0 { write_head(); }
}
