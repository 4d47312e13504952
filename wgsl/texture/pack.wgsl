// Turns normalized planes of [channels][height][width] into rows of texels, for a copy into a texture.
// An invocation writes one word.

struct Params {
    // f32 values, passed as their bits.
    mean: vec4u,
    deviation: vec4u,
    height: u32,
    width: u32,
    channels: u32,
    // The components of a texel, and the bits in each: 8 for unorm, and 16 or 32 for a float.
    components: u32,
    bits: u32,
    blue_first: u32,
    row_words: u32,
    words: u32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

// One channel is repeated as grey, and alpha is 1 unless there are four. A row's padding repeats its last texel.
fn component(row: u32, position: u32) -> f32 {
    var channel = position % params.components;
    if channel == 3 && params.channels < 4 { return 1.0; }
    if params.blue_first != 0 && channel < 3 { channel = 2 - channel; }
    channel = min(channel, params.channels - 1);
    let value = x[(channel * params.height + row) * params.width + min(position / params.components, params.width - 1)];
    let deviation = bitcast<vec4f>(params.deviation);
    let mean = bitcast<vec4f>(params.mean);
    return value * lane_of(deviation, channel) + lane_of(mean, channel);
}

fn encode(value: f32) -> u32 {
    if params.bits == 32 { return bitcast<u32>(value); }
    if params.bits == 16 { return pack_f16(vec2f(value, 0)); }
    return u32(clamp(to_i32(round(value * 255)), 0, 255));
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < params.words {
        let lanes = 32 / params.bits;
        var word = 0u;
        for (var lane = 0u; lane < lanes; lane++) {
            word |= encode(component(index / params.row_words, index % params.row_words * lanes + lane)) << (lane * params.bits);
        }
        y[index] = word;
    }
}
