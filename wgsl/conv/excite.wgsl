// Squeeze-and-excitation of a Q8 image: two pointwise layers turn the image's pooled pixel into a gate for each channel, which
// then scales the image. Each stage rounds as it would in a dispatch of its own.
//
// The layers are so small that computing them again costs less than waiting for another dispatch. So a workgroup computes
// all of the first, and then SLICE_CHANNELS of the second, and scales those channels in a band of one image's pixels.
// Weights are [output channel][chunk], and have no zero points.

struct Params {
    // In chunks of 16 bytes: a pixel of the image, and the outputs of the first layer.
    chunks: u32,
    hidden_chunks: u32,
    channels: u32,
    hidden: u32,
    // For each layer, a bit that says whether its result goes through its lookup table.
    lookups: u32,
    images: u32,
    pixels: u32,
    bands: u32,
    // The encodings of the image, the gates and the result.
    x_scale: f32,
    x_zero: i32,
    gate_scale: f32,
    gate_zero: i32,
    y_scale: f32,
    y_zero: i32,
}

override CHUNKS = GENERIC;
override HIDDEN_CHUNKS = GENERIC;
override CHANNELS = GENERIC;
override HIDDEN = GENERIC;
override LOOKUPS = GENERIC;

@group(0) @binding(0) var<storage, read> pooled: array<vec4u>;
@group(0) @binding(1) var<storage, read> first_weights: array<vec4u>;
@group(0) @binding(2) var<storage, read> first_table: Table;
@group(0) @binding(3) var<storage, read> second_weights: array<vec4u>;
@group(0) @binding(4) var<storage, read> second_table: Table;
@group(0) @binding(5) var<storage, read> x: array<vec4u>;
@group(0) @binding(6) var<storage, read_write> y: array<vec4u>;

const FIRST = 1u;
const SECOND = 2u;

const SLICE_CHUNKS = 4u;
const SLICE_CHANNELS = 16 * SLICE_CHUNKS;
// The invocations that share a sum in either layer.
const FIRST_TEAM = 8u;
const SECOND_TEAM = WORKGROUP / SLICE_CHANNELS;

// [channel][member of its team]
var<workgroup> parts: array<i32, MOST_HIDDEN * FIRST_TEAM>;
var<workgroup> hidden_words: array<u32, MOST_HIDDEN / 4>;
var<workgroup> gates: array<vec4f, SLICE_CHANNELS / 4>;

fn accumulate(a: vec4u, b: vec4u, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn look_up_byte(layer: u32, index: u32) -> u32 {
    let word = select(second_table.lookup[index / 4 % 64], first_table.lookup[index / 4 % 64], layer == FIRST);
    return (word >> (index % 4 * 8)) & 0xff;
}

// A quad of a layer's result, from the parts of its sums.
fn finish_quad(layer: u32, quad: u32, team: u32, channels: Channels, range: ByteRange) -> u32 {
    var sums = channels.offset;
    for (var member = 0u; member < team; member++) {
        let at = (4 * quad + LANE) * team + member;
        sums += vec4i(parts[at.x], parts[at.y], parts[at.z], parts[at.w]);
    }
    let bytes = requantize(saturating_add(sums, channels.large_bias), channels.scale, range);
    if (known(LOOKUPS, params.lookups) & layer) == 0 { return bytes; }
    return look_up_byte(layer, bytes) | (look_up_byte(layer, bytes >> 8) << 8) | (look_up_byte(layer, bytes >> 16) << 16) | (look_up_byte(layer, bytes >> 24) << 24);
}

// The XOR with a zero that is known only at run time keeps the compiler from regrouping products.
fn rounded(four: vec4f) -> vec4f { return bitcast<vec4f>(bitcast<vec4u>(four) ^ vec4u(first_table.zero)); }

fn scale_quad(bytes: u32, gate: vec4f) -> u32 {
    let reals = rounded(vec4f(decode_i8(bytes) - params.x_zero) * params.x_scale);
    return encode_i8(quantize_quad(rounded(reals * gate), Encoding(params.y_scale, params.y_zero)));
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let chunks = known(CHUNKS, params.chunks);
    let hidden_chunks = known(HIDDEN_CHUNKS, params.hidden_chunks);
    let channels = known(CHANNELS, params.channels);
    let hidden = known(HIDDEN, params.hidden);
    let slices = div_ceil(chunks, SLICE_CHUNKS);
    let slice = workgroup_index(grid) % slices;
    let band = workgroup_index(grid) / slices % params.bands;
    let is_in_batch = workgroup_index(grid) / slices / params.bands < params.images;
    let image = min(workgroup_index(grid) / slices / params.bands, params.images - 1);

    // These loads depend on no result, and are issued first so that their latencies overlap. Channels and pixels past the
    // end repeat the last ones.
    let own_chunk = slice * SLICE_CHUNKS + thread % SLICE_CHUNKS;
    let stride = params.bands * (WORKGROUP / SLICE_CHUNKS);
    var pixel = band * (WORKGROUP / SLICE_CHUNKS) + thread / SLICE_CHUNKS;
    let first_element = image * params.pixels * chunks + min(own_chunk, chunks - 1);
    var next = x[first_element + min(pixel, params.pixels - 1) * chunks];
    let first_channels = first_table.quads[min(thread, (hidden - 1) / 4)];
    let second_channels = second_table.quads[min(slice * SLICE_CHANNELS / 4 + thread % (SLICE_CHANNELS / 4), (channels - 1) / 4)];
    let second_row = min(slice * SLICE_CHANNELS + thread / SECOND_TEAM, channels - 1) * hidden_chunks;
    var second: array<vec4u, MOST_HIDDEN / 16 / SECOND_TEAM>;
    for (var i = 0u; i < MOST_HIDDEN / 16 / SECOND_TEAM; i++) {
        let k = i * SECOND_TEAM + thread % SECOND_TEAM;
        second[i] = select(vec4u(0), second_weights[second_row + min(k, hidden_chunks - 1)], k < hidden_chunks);
    }

    for (var turn = 0u; turn < div_ceil(hidden, WORKGROUP / FIRST_TEAM); turn++) {
        let row = min((turn * WORKGROUP + thread) / FIRST_TEAM, hidden - 1) * chunks;
        var sum = 0;
        for (var i = 0u; i < div_ceil(chunks, FIRST_TEAM); i++) {
            let k = i * FIRST_TEAM + thread % FIRST_TEAM;
            let weights = select(vec4u(0), first_weights[row + min(k, chunks - 1)], k < chunks);
            sum = accumulate(pooled[image * chunks + min(k, chunks - 1)], weights, sum);
        }
        parts[turn * WORKGROUP + thread] = sum;
    }
    workgroupBarrier();
    // The lanes past the last hidden channel are undefined, and their weights are zero.
    if thread < 4 * hidden_chunks { hidden_words[thread] = finish_quad(FIRST, thread, FIRST_TEAM, first_channels, first_table.bytes); }
    workgroupBarrier();

    var sum = 0;
    for (var i = 0u; i < MOST_HIDDEN / 16 / SECOND_TEAM; i++) {
        let at = 4 * min(i * SECOND_TEAM + thread % SECOND_TEAM, hidden_chunks - 1);
        sum = accumulate(vec4u(hidden_words[at], hidden_words[at + 1], hidden_words[at + 2], hidden_words[at + 3]), second[i], sum);
    }
    parts[thread] = sum;
    workgroupBarrier();
    if thread < SLICE_CHANNELS / 4 {
        let bytes = finish_quad(SECOND, thread, SECOND_TEAM, second_channels, second_table.bytes);
        gates[thread] = vec4f(decode_i8(bytes) - params.gate_zero) * params.gate_scale;
    }
    workgroupBarrier();

    let at = thread % SLICE_CHUNKS * 4;
    let own_gates = array(gates[at], gates[at + 1], gates[at + 2], gates[at + 3]);
    for (; pixel < select(0, params.pixels, is_in_batch && own_chunk < chunks); pixel += stride) {
        let words = next;
        next = x[first_element + min(pixel + stride, params.pixels - 1) * chunks];
        y[first_element + pixel * chunks] = vec4u(
            scale_quad(words.x, own_gates[0]), scale_quad(words.y, own_gates[1]), scale_quad(words.z, own_gates[2]), scale_quad(words.w, own_gates[3]),
        );
    }
}
