// The parameters and the epilogue of every convolution kernel. spirv/conv.glsl is its twin.
//
// Input and output are channels-last. Sums have the input's type: i32 for bytes, else f32. A long sum may be
// split among workgroups; each then stores its raw part, as [split][pixel][pitch], for `finish` to add up.

struct Params {
    window: Window,
    // Loads in a pixel of the input, and quads in a pixel of the output.
    in_pitch: u32,
    out_pitch: u32,
    out_channels: u32,
    // The tiled kernels multiply blocks of whole groups: this many chunks in, and this many quads out.
    block_chunks: u32,
    block_quads: u32,
    group_in: u32,
    group_out: u32,
    splits: u32,
}

override IN_PITCH = GENERIC;
override OUT_PITCH = GENERIC;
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
        known(OUT_PITCH, params.out_pitch),
        known(OUT_CHANNELS, params.out_channels),
        known(BLOCK_CHUNKS, params.block_chunks),
        known(BLOCK_QUADS, params.block_quads),
        known(GROUP_IN, params.group_in),
        known(GROUP_OUT, params.group_out),
        known(SPLITS, params.splits),
    );
}

// Bindings 0 and 1, the input and the weights, are the kernel's own.
@group(0) @binding(2) var<storage, read> table: Table;
// If WINDOW_SUMS: for each output pixel and group, SUM (x - zx), which a weight zero point multiplies.
@group(0) @binding(3) var<storage, read> window_sums: array<i32>;
@group(0) @binding(4) var<storage, read_write> y: array<YQuad>;

alias Sums = vec4<XValue>;

fn out_quads() -> u32 { return div_ceil(geometry().out_channels, 4); }

// The group of each channel in an output quad.
fn groups_of(quad: u32) -> vec4u {
    let g = geometry();
    return min(quad * 4 + LANE, vec4u(g.out_channels - 1)) / g.group_out;
}

// The first and the end of the `steps` that one split takes.
fn share_of(split: u32, steps: u32) -> vec2u {
    let each = div_ceil(steps, geometry().splits);
    return min(vec2u(split, split + 1) * each, vec2u(steps));
}

fn store_result(sums: Sums, pixel: u32, quad: u32, channels: Channels) {
    let g = geometry();
    var whole = vec4i(sums) + channels.offset;
    if bool(WINDOW_SUMS) {
        let at = pixel * div_ceil(g.out_channels / g.group_out, 4) * 4 + groups_of(quad);
        whole -= channels.weight_zero * vec4i(window_sums[at.x], window_sums[at.y], window_sums[at.z], window_sums[at.w]);
    }
    if any(channels.large_bias != vec4i(0)) { whole = saturating_add(whole, channels.large_bias); }

    let at = pixel * g.out_pitch + quad;
    if Y_TYPE == I8 {
        y[at] = repack_y(requantize(whole, channels.scale, table.bytes));
    } else if Y_TYPE == I32 {
        y[at] = encode_y(vec4<YValue>(min(max(whole, table.integer_bounds.xxxx), table.integer_bounds.yyyy)));
    } else {
        let real = select(vec4f(sums), vec4f(whole), X_TYPE == I8) * channels.scale + channels.float_bias;
        y[at] = encode_y(vec4<YValue>(activate(real, table.float_bounds.x, table.float_bounds.y)));
    }
}

fn store(sums: Sums, pixel: u32, quad: u32, split: u32, channels: Channels) {
    let g = geometry();
    if g.splits == 1 {
        store_result(sums, pixel, quad, channels);
    } else {
        y[(split * g.window.pixels + pixel) * g.out_pitch + quad] = encode_y(vec4<YValue>(sums));
    }
}
