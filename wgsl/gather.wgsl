// Picks positions along an axis: [outer][length][inner] becomes [outer][count][inner].
// An invocation writes one word. Elements move as bits, BITS at a time.

struct Params {
    length: u32,
    count: u32,
    inner: u32,
    units: u32,
}

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> indices: array<i32>;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;

const PER_WORD = 32 / BITS;

fn fetch(index: u32) -> u32 {
    let unit = min(index, params.units - 1);
    let row = unit / params.inner;
    let wanted = indices[row % params.count];
    let length = i32(params.length);
    // The host cannot check indices that are a tensor's contents, so this clamp keeps the load in bounds.
    let position = u32(clamp(select(wanted, wanted + length, wanted < 0), 0, length - 1));
    let at = (row / params.count * params.length + position) * params.inner + unit % params.inner;
    return extractBits(x[at / PER_WORD], at % PER_WORD * BITS, BITS);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < div_ceil(params.units, PER_WORD) {
        var word = 0u;
        for (var lane = 0u; lane < PER_WORD; lane++) { word |= fetch(index * PER_WORD + lane) << (lane * BITS); }
        y[index] = word;
    }
}
