// Concatenates up to four tensors. Each is viewed as rows, and an output row is one row of each input in turn. An
// invocation writes one word. The type does not matter: data is copied in units of BITS bits.

struct Params {
    // Where each part ends in a row of the output, and the distance between its own rows.
    ends: vec4u,
    pitches: vec4u,
    pitch: u32,
    units: u32,
}

@group(0) @binding(0) var<storage, read> x0: array<u32>;
@group(0) @binding(1) var<storage, read> x1: array<u32>;
@group(0) @binding(2) var<storage, read> x2: array<u32>;
@group(0) @binding(3) var<storage, read> x3: array<u32>;
@group(0) @binding(4) var<storage, read_write> y: array<u32>;

const PER_WORD = 32 / BITS;

// Returns unit `index` of the output. Indices in the padding are clamped, so that the load stays in bounds.
fn fetch(index: u32) -> u32 {
    let unit = min(index, params.units - 1);
    let column = min(unit % params.pitch, params.ends.w - 1);
    let part = dot(vec4u(params.ends <= vec4u(column)), vec4u(1));
    let at = dot(unit / params.pitch * params.pitches + column - vec4u(0, params.ends.xyz), vec4u(is_lane(part)));
    var word: u32;
    switch part {
        case 0u { word = x0[at / PER_WORD]; }
        case 1u { word = x1[at / PER_WORD]; }
        case 2u { word = x2[at / PER_WORD]; }
        default { word = x3[at / PER_WORD]; }
    }
    return extractBits(word, at % PER_WORD * BITS, BITS);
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
