// Packs a convolution's weights for its kernel, once. An invocation writes one quad.
//
// For the tiled kernels the result is [phase][output channel][kernel row][tap][input lane], with the phases that
// geometry.wgsl explains. Where several groups share a block of lanes, the lanes of the other groups stand for zero, as
// does all padding. For the direct kernel it is [kernel row][tap][input channel of the group][output channel].

struct Params {
    kernel: vec3u,
    quads: u32,
    // The phases along each axis, and the first tap of phase 0.
    periods: vec3u,
    out_channels: u32,
    first_tap: vec3u,
    group_in: u32,
    // The taps of one phase along each axis, with padding.
    stored_taps: vec3u,
    group_out: u32,
    // Groups in a block, and the lanes that the block's input channels are padded to.
    block_groups: u32,
    block_lanes: u32,
    // Whether the weights are [in][out / groups][taps], and are to be flipped.
    transposed: u32,
    // Taps of the weights that count as input channels here, as they do after im2col.
    unfolded_taps: u32,
    direct: u32,
    // Channel c has entry c % entries of `encodings`.
    entries: u32,
}

@group(0) @binding(0) var<storage, read> weights: array<u32>;
@group(0) @binding(1) var<storage, read> encodings: array<Encoding>;
@group(0) @binding(2) var<storage, read_write> packed: array<WQuad>;

fn weight(index: u32) -> WValue {
    let depth = volume(params.stored_taps) * params.block_lanes;
    let columns = div_ceil(params.out_channels, 4) * 4;
    let channel = select(index / depth % params.out_channels, index % columns, bool(params.direct));
    let k = select(index % depth, index / columns, bool(params.direct));
    let phase = unflatten(index / depth / params.out_channels, params.periods).xyz;

    let group = channel / params.group_out;
    let input = k % params.block_lanes - group % params.block_groups * params.group_in;
    let first = (params.first_tap + params.periods - phase) % params.periods;
    let position = first + unflatten(k / params.block_lanes, params.stored_taps).xyz * params.periods;
    if channel >= params.out_channels || input >= params.group_in || any(position >= params.kernel) {
        return WValue(encodings[channel % params.entries].zero);
    }

    let taps = volume(params.kernel);
    let tap = flatten(position, params.kernel);
    var at = (channel * params.group_in + input) * taps + tap;
    if bool(params.transposed) {
        let row = (group * params.group_in + input) / params.unfolded_taps * params.group_out + channel % params.group_out;
        at = (row + 1) * taps * params.unfolded_taps - 1 - tap - input % params.unfolded_taps;
    }
    return pick_w(weights[at / W_PER_WORD], at);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if quad < params.quads {
        packed[quad] = encode_w(vec4(weight(quad * 4), weight(quad * 4 + 1), weight(quad * 4 + 2), weight(quad * 4 + 3)));
    }
}
