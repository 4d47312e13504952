// Moves elements between row-major order, [image][channel][pixel], and channels-last order,
// [image][pixel][pitch]. An invocation writes one word. Elements of BITS bits move as bits.

struct Params {
    words: u32,
    elements: u32,
    pixels: u32,
    channels: u32,
    pitch: u32,
}

override CHANNELS = GENERIC;
override PITCH = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

const PER_WORD = 32 / BITS;

// Where element `index` of the output lies in the input. Indices in the padding are clamped, so that the load stays
// in bounds.
fn source(index: u32) -> u32 {
    let channels = known(CHANNELS, params.channels);
    let pitch = known(PITCH, params.pitch);
    if bool(TO_CHANNELS_LAST) {
        let pixel = index / pitch;
        let plane = pixel / params.pixels * channels + min(index % pitch, channels - 1);
        return plane * params.pixels + pixel % params.pixels;
    }
    let element = min(index, params.elements - 1);
    let plane = element / params.pixels;
    return (plane / channels * params.pixels + element % params.pixels) * pitch + plane % channels;
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < params.words {
        var word = 0u;
        for (var lane = 0u; lane < PER_WORD; lane++) {
            let at = source(index * PER_WORD + lane);
            word |= extractBits(x[at / PER_WORD], at % PER_WORD * BITS, BITS) << (lane * BITS);
        }
        y[index] = word;
    }
}
