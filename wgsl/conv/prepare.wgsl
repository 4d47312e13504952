// Builds a convolution's `Table` from its encodings, its bias and the sum of each filter.
// An invocation writes the constants of four output channels. The host keeps the result with the weights.

struct Params {
    channels: u32,
    matrices: u32,
    // Channel c uses entry c % weight_entries of the weights' encodings.
    weight_entries: u32,
    // Products in one sum.
    depth: u32,
    bias: u32,
    result: u32,
    low: f32,
    high: f32,
    sum_low: f32,
    sum_high: f32,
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

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if quad == 0 {
        table.bytes = byte_range(y_encoding, params.low, params.high);
        table.padding = encode_i8(vec4i(x_encoding.zero));
        table.float_bounds = vec2f(params.low, params.high);
        table.integer_bounds = vec2i(to_i32(ceil(params.low)), to_i32(floor(params.high)));
        var addition = plan_addition(y_encoding, residual_encoding, last_encoding, params.sum_low, params.sum_high);
        addition.offset += (y_encoding.zero - i32(ROUNDER_BITS)) * addition.a_weight;
        table.addition = addition;
        table.zero = 0;
        table.sum_bounds = vec2f(params.sum_low, params.sum_high);
        table.encoding = last_encoding;
    }
    let matrix_quads = div_ceil(params.channels, 4);
    let matrix = quad / matrix_quads;
    if matrix < params.matrices {
        // No sum can take a bias within this bound past the range of an i32.
        let headroom = I32_MAX - i32(min(params.depth, 33025) * 255 * 255);
        var out: Channels;
        for (var lane = 0u; lane < 4; lane++) {
            let channel = min(quad % matrix_quads * 4 + lane, params.channels - 1);
            let w = w_encodings[channel % params.weight_entries];
            let unit = exact_multiply(x_encoding.scale, w.scale);

            var whole = 0;
            if params.bias == INTEGER_BIAS {
                whole = bias[channel];
            } else if params.bias == FLOAT_BIAS && params.result == FLOAT_RESULT {
                out.float_bias[lane] = bitcast<f32>(bias[channel]);
            } else if params.bias == FLOAT_BIAS {
                whole = quantize_i32(bitcast<f32>(bias[channel]), Encoding(unit, 0));
            }
            let small = params.depth <= 33025 && -headroom <= whole && whole <= headroom;
            out.large_bias[lane] = select(whole, 0, small);
            out.offset[lane] = select(0, whole, small);
            if x_encoding.zero != 0 { out.offset[lane] -= x_encoding.zero * weight_sums[matrix * params.channels + channel]; }
            out.scale[lane] = select(unit, tame(exact_divide(unit, y_encoding.scale)), params.result == BYTE_RESULT);
            out.weight_zero[lane] = w.zero;
        }
        table.quads[quad] = out;
    }
}
