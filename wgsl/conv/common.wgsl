// The parameters and the epilogue of every convolution kernel. spirv/conv.glsl is the GLSL version.
//
// Input and output are channels-last. Sums have the input's type: i32 for bytes, else f32. A long sum may be
// split among workgroups; each then stores its raw part, as [split][pixel][pitch], for `finish` to add up.

struct Params {
    window: Window,
    // The distance between input pixels, in elements of the kernel's `x` array.
    in_pitch: u32,
    // In a batched matrix product, the pixels that share one set of weights. Else 0.
    matrix_rows: u32,
    out_channels: u32,
    // The tiled kernels multiply blocks of whole groups: this many chunks in, and this many quads out.
    block_chunks: u32,
    block_quads: u32,
    group_in: u32,
    group_out: u32,
    // The number of splits, plus the flags below.
    splits: u32,
}

// The result goes through `table.lookup`.
const LOOKS_UP = 1u << 30;
// The residual has one pixel, which serves every pixel of the output.
const BROADCASTS_RESIDUAL = 1u << 29;
// The table was made for an input of scale 1 and zero point 1, and the real ones come in place of the window sums.
const DYNAMIC_INPUT = 1u << 28;

override IN_PITCH = GENERIC;
override MATRIX_ROWS = GENERIC;
override OUT_CHANNELS = GENERIC;
override BLOCK_CHUNKS = GENERIC;
override BLOCK_QUADS = GENERIC;
override GROUP_IN = GENERIC;
override GROUP_OUT = GENERIC;
override SPLITS = GENERIC;

fn geometry() -> Params {
    return Params(
        window(),
        known(IN_PITCH, params.in_pitch),
        known(MATRIX_ROWS, params.matrix_rows),
        known(OUT_CHANNELS, params.out_channels),
        known(BLOCK_CHUNKS, params.block_chunks),
        known(BLOCK_QUADS, params.block_quads),
        known(GROUP_IN, params.group_in),
        known(GROUP_OUT, params.group_out),
        known(SPLITS, params.splits) % DYNAMIC_INPUT,
    );
}

fn has_flag(flag: u32) -> bool { return (known(SPLITS, params.splits) & flag) != 0; }

// Bindings 0 and 1, the input and the weights, are the kernel's own.
@group(0) @binding(2) var<storage, read> table: Table;
// If WINDOW_SUMS: for each output pixel and group, SUM (x - zx), which a weight zero point multiplies.
@group(0) @binding(3) var<storage, read> window_sums: array<i32>;
@group(0) @binding(4) var<storage, read> residual: array<YQuad>;
@group(0) @binding(5) var<storage, read_write> y: array<YQuad>;

// The values of POST_OP: a fused step that follows the convolution. The convolution's result is first rounded as if
// it were stored.
const ADD_RESIDUAL = 1u;
const QUANTIZE_FLOATS = 2u;

alias Sums = vec4<XValue>;

fn out_quads() -> u32 { return div_ceil(geometry().out_channels, 4); }

// Quads in a pixel of the output, as `pitch` in src/kernel/array.rs.
fn out_pitch() -> u32 { return select(out_quads(), div_ceil(out_quads(), 4) * 4, Y_TYPE == I8 && out_quads() > 1); }

fn matrix_of(pixel: u32) -> u32 {
    let rows = geometry().matrix_rows;
    return select(pixel / max(rows, 1), 0, rows == 0);
}

fn channels_of(matrix: u32, quad: u32) -> Channels {
    var channels = table.quads[matrix * out_quads() + quad];
    if X_TYPE == I8 && (Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS) && has_flag(DYNAMIC_INPUT) {
        // The XOR rounds the product of the scales before it meets the sums, even under fast math.
        channels.scale = bitcast<vec4f>(bitcast<vec4u>(channels.scale * bitcast<f32>(window_sums[0])) ^ vec4u(table.zero));
        channels.offset *= window_sums[1];
    }
    return channels;
}

// The pixels of a tile. No tile holds rows of two matrices.
struct Band {
    first: u32,
    end: u32,
    matrix: u32,
}

fn band_of(tile: u32, height: u32) -> Band {
    let g = geometry();
    if g.matrix_rows == 0 { return Band(tile * height, g.window.pixels, 0); }
    let tiles = div_ceil(g.matrix_rows, height);
    let matrix = min(tile / tiles, matrix_of(g.window.pixels) - 1);
    return Band(matrix * g.matrix_rows + (tile - matrix * tiles) * height, (matrix + 1) * g.matrix_rows, matrix);
}

// The group of each channel in an output quad.
fn groups_of(quad: u32) -> vec4u {
    let g = geometry();
    return min(quad * 4 + LANE, vec4u(g.out_channels - 1)) / g.group_out;
}

// The half-open range of `steps` that one split sums.
fn share_of(split: u32, steps: u32) -> vec2u {
    let each = div_ceil(steps, geometry().splits);
    return min(vec2u(split, split + 1) * each, vec2u(steps));
}

fn look_up_byte(index: u32) -> u32 { return (table.lookup[index / 4 % 64] >> (index % 4 * 8)) & 0xff; }

// The last step of a Q8 result.
fn look_up(bytes: u32) -> u32 {
    if !has_flag(LOOKS_UP) { return bytes; }
    return look_up_byte(bytes) | (look_up_byte(bytes >> 8) << 8) | (look_up_byte(bytes >> 16) << 16) | (look_up_byte(bytes >> 24) << 24);
}

fn store_result(sums: Sums, pixel: u32, quad: u32, channels: Channels) {
    let g = geometry();
    var whole = vec4i(sums) + channels.offset;
    if bool(WINDOW_SUMS) {
        let at = pixel * div_ceil(g.out_channels / g.group_out, 4) * 4 + groups_of(quad);
        whole -= channels.weight_zero * vec4i(window_sums[at.x], window_sums[at.y], window_sums[at.z], window_sums[at.w]);
    }
    if any(channels.large_bias != vec4i(0)) { whole = saturating_add(whole, channels.large_bias); }

    let at = pixel * out_pitch() + quad;
    if Y_TYPE == I32 {
        y[at] = encode_y(vec4<YValue>(min(max(whole, table.integer_bounds.xxxx), table.integer_bounds.yyyy)));
    } else if Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS {
        store_real(select(vec4f(sums), vec4f(whole), X_TYPE == I8), at, channels);
    } else if POST_OP == ADD_RESIDUAL {
        let own = bitcast<vec4i>(rounded_bits(whole, channels.scale, table.bytes));
        let other = vec4i(decode_y(residual[select(at, quad, has_flag(BROADCASTS_RESIDUAL))]));
        y[at] = repack_y(look_up(add_bytes(own, other, table.addition)));
    } else {
        y[at] = repack_y(look_up(requantize(whole, channels.scale, table.bytes)));
    }
}

fn store_real(sums: vec4f, at: u32, channels: Channels) {
    // XOR with a zero that is known only at run time stops the compiler from fusing the product and the bias into an
    // fma.
    let product = bitcast<vec4f>(bitcast<vec4u>(sums * channels.scale) ^ vec4u(table.zero));
    var real = activate(product + channels.float_bias, table.float_bounds.x, table.float_bounds.y);
    if POST_OP == ADD_RESIDUAL { real = activate(real + vec4f(decode_y(residual[at])), table.sum_bounds.x, table.sum_bounds.y); }
    if POST_OP == QUANTIZE_FLOATS {
        y[at] = repack_y(look_up(encode_i8(quantize_quad(real, table.encoding))));
    } else {
        y[at] = encode_y(vec4<YValue>(real));
    }
}

fn store(sums: Sums, pixel: u32, quad: u32, split: u32, channels: Channels) {
    let g = geometry();
    if g.splits == 1 {
        store_result(sums, pixel, quad, channels);
    } else {
        y[(split * g.window.pixels + pixel) * out_pitch() + quad] = encode_y(vec4<YValue>(sums));
    }
}
