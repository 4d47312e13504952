// The parameters and the epilogue that convolutions and matrix products share. spirv/gemm.glsl and spirv/epilogue.glsl are
// the GLSL version.
//
// Each computes rows of channels: a convolution's row is an output pixel, and a product's channel is a column. Sums have the
// input's type: i32 for bytes, else f32. A long sum may be split among workgroups; each then stores its raw part, as
// [split][row][quad], for `finish` to add up.
//
// conv/geometry.wgsl or matmul/geometry.wgsl says where the operands lie. It defines `Params` with a `gemm`, `Anchor`,
// `anchor_of_row`, `row_count`, DROPS_ROWS, `output_row`, `residual_pitch` and `input_entry`.

struct Gemm {
    // The distance between rows of the input, in the geometry's own unit.
    in_pitch: u32,
    // The tiled kernels multiply blocks of whole groups: this many channels in, and this many quads out.
    block_inputs: u32,
    block_outputs: u32,
    out_channels: u32,
    // In quads: the distance between rows of the output, and the first of a row that is written.
    out_pitch: u32,
    out_start: u32,
    // If BATCHED, the rows that share one matrix of weights. Else 1.
    matrix_rows: u32,
    // The number of splits, plus the flags below.
    splits: u32,
}

// The result goes through `table.lookup`.
const LOOKS_UP = 1u << 30;
// The residual has one row, which serves every row of the output.
const BROADCASTS_RESIDUAL = 1u << 29;
// The table was made for an input of scale 1 and zero point 1, and the real ones are in `input_encodings`: one for the
// whole input, or one for each row.
const DYNAMIC_INPUT = 1u << 28;
const ROW_SCALES = 1u << 27;
const BATCHED = 1u << 26;
// A float result has bounds. This is the lowest flag.
const BOUNDED = 1u << 25;

override IN_PITCH = GENERIC;
override BLOCK_INPUTS = GENERIC;
override BLOCK_OUTPUTS = GENERIC;
override OUT_CHANNELS = GENERIC;
override OUT_PITCH = GENERIC;
override OUT_START = GENERIC;
override MATRIX_ROWS = GENERIC;
override SPLITS = GENERIC;

fn gemm() -> Gemm {
    let pushed = params.gemm;
    return Gemm(
        known(IN_PITCH, pushed.in_pitch),
        known(BLOCK_INPUTS, pushed.block_inputs),
        known(BLOCK_OUTPUTS, pushed.block_outputs),
        known(OUT_CHANNELS, pushed.out_channels),
        known(OUT_PITCH, pushed.out_pitch),
        known(OUT_START, pushed.out_start),
        known(MATRIX_ROWS, pushed.matrix_rows),
        known(SPLITS, pushed.splits) % BOUNDED,
    );
}

fn has_flag(flag: u32) -> bool { return (known(SPLITS, params.gemm.splits) & flag) != 0; }

// Bindings 0 and 1, the input and the weights, belong to the file that loads them.
@group(0) @binding(2) var<storage, read> table: Table;
@group(0) @binding(3) var<storage, read> input_encodings: array<Encoding>;
@group(0) @binding(4) var<storage, read> residual: array<YQuad>;
@group(0) @binding(5) var<storage, read_write> y: array<YQuad>;

// The values of POST_OP: a fused step that follows the layer. The layer's result is first rounded as if it were stored.
const ADD_RESIDUAL = 1u;
const QUANTIZE_FLOATS = 2u;
const APPLY_GATE = 3u;

// If DROPS_ROWS, the `output_row` of a row that is not stored.
const NO_ROW = 0xffffffffu;

alias Sums = vec4<XValue>;

fn out_quads() -> u32 { return div_ceil(gemm().out_channels, 4); }

fn matrix_of(row: u32) -> u32 { return select(0, row / gemm().matrix_rows, has_flag(BATCHED)); }

// The zero point of a channel's weights, which is the same in every matrix.
fn weight_zero(channel: u32) -> i32 { return table.quads[channel / 4].weight_zero[channel % 4]; }

// Only sums of bytes that become floats can take the input's encoding at the end.
const SCALES_LATE = X_TYPE == I8 && (Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS);

fn for_input(unit: Channels, input: Encoding) -> Channels {
    var channels = unit;
    // The XOR rounds the product of the scales before it meets the sums, even under fast math.
    channels.scale = bitcast<vec4f>(bitcast<vec4u>(channels.scale * input.scale) ^ vec4u(table.zero));
    channels.offset *= input.zero;
    return channels;
}

fn channels_of(matrix: u32, quad: u32) -> Channels {
    let channels = table.quads[matrix * out_quads() + quad];
    if SCALES_LATE && has_flag(DYNAMIC_INPUT) { return for_input(channels, input_encodings[0]); }
    return channels;
}

// The half-open range of `steps` that one split sums.
fn share_of(split: u32, steps: u32) -> vec2u {
    let each = div_ceil(steps, gemm().splits);
    return min(vec2u(split, split + 1) * each, vec2u(steps));
}

fn look_up_byte(index: u32) -> u32 { return (table.lookup[index / 4 % 64] >> (index % 4 * 8)) & 0xff; }

// The last step of a Q8 result.
fn look_up(bytes: u32) -> u32 {
    if !has_flag(LOOKS_UP) { return bytes; }
    return look_up_byte(bytes) | (look_up_byte(bytes >> 8) << 8) | (look_up_byte(bytes >> 16) << 16) | (look_up_byte(bytes >> 24) << 24);
}

// Without bounds, the XOR keeps fast math from regrouping two additions.
fn bounded(real: vec4f, bounds: vec2f) -> vec4f {
    if has_flag(BOUNDED) { return activate(real, bounds.x, bounds.y); }
    return bitcast<vec4f>(bitcast<vec4u>(real) ^ vec4u(table.zero));
}

fn gated(x: vec4f) -> vec4f {
    // A term of 0 must not meet an infinity.
    let finite = clamp(x, vec4f(-3e38), vec4f(3e38));
    let terms = table.gate.terms;
    let u = fma(fma(terms.z * finite, finite, terms.yyyy), finite, terms.xxxx);
    if table.gate.curve == NORMAL_CURVE {
        return x * vec4f(normal_distribution(u.x), normal_distribution(u.y), normal_distribution(u.z), normal_distribution(u.w));
    }
    if table.gate.curve == SIGMOID_CURVE { return x * vec4f(sigmoid(u.x), sigmoid(u.y), sigmoid(u.z), sigmoid(u.w)); }
    return x * saturate(u);
}

// `other` is the index of the residual.
fn encode_real(sums: vec4f, other: u32, channels: Channels) -> YQuad {
    // XOR with a zero that is known only at run time stops the compiler from fusing the product and the bias into an
    // fma.
    let product = bitcast<vec4f>(bitcast<vec4u>(sums * channels.scale) ^ vec4u(table.zero));
    var real = bounded(product + channels.float_bias, table.float_bounds);
    if POST_OP == ADD_RESIDUAL { real = bounded(real + vec4f(decode_y(residual[other])), table.sum_bounds); }
    if POST_OP == APPLY_GATE { real = gated(real); }
    if POST_OP == QUANTIZE_FLOATS { return repack_y(look_up(encode_i8(quantize_quad(real, table.encoding)))); }
    return encode_y(vec4<YValue>(real));
}

fn encode_result(sums: Sums, other: u32, channels: Channels) -> YQuad {
    var whole = vec4i(sums) + channels.offset;
    if any(channels.large_bias != vec4i(0)) { whole = saturating_add(whole, channels.large_bias); }

    if Y_TYPE == I32 { return encode_y(vec4<YValue>(min(max(whole, table.integer_bounds.xxxx), table.integer_bounds.yyyy))); }
    if Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS { return encode_real(select(vec4f(sums), vec4f(whole), X_TYPE == I8), other, channels); }
    if POST_OP == ADD_RESIDUAL {
        let own = bitcast<vec4i>(rounded_bits(whole, channels.scale, table.bytes));
        return repack_y(look_up(add_bytes(own, vec4i(decode_y(residual[other])), table.addition)));
    }
    return repack_y(look_up(requantize(whole, channels.scale, table.bytes)));
}

fn store_result(sums: Sums, row: u32, quad: u32, of_quad: Channels) {
    let g = gemm();
    let place = output_row(row);
    if !DROPS_ROWS || place != NO_ROW {
        var channels = of_quad;
        if SCALES_LATE && has_flag(ROW_SCALES) { channels = for_input(channels, input_encodings[input_entry(row)]); }
        let other = select(place * residual_pitch(), 0, has_flag(BROADCASTS_RESIDUAL)) + quad;
        y[place * g.out_pitch + g.out_start + quad] = encode_result(sums, other, channels);
    }
}

// The weights' zero points have been taken off `sums`.
fn store(sums: Sums, row: u32, quad: u32, split: u32, channels: Channels) {
    if gemm().splits == 1 {
        store_result(sums, row, quad, channels);
    } else {
        y[(split * row_count() + row) * out_quads() + quad] = encode_y(vec4<YValue>(sums));
    }
}
