// Copies `rows` runs of elements from x into y, and leaves the rest of y as it is.
//
// An invocation owns one word of y. Where the runs of several rows meet in a word, the first of them owns it.

struct Params {
    rows: u32,
    run: u32,
    // The most words that a run touches.
    run_words: u32,
    x_start: u32,
    x_stride: u32,
    y_start: u32,
    y_stride: u32,
}

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

const PER_WORD = 32u / BITS;
const MASK = 0xffffffffu >> (32 - BITS);

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let own_row = index / params.run_words;
    let start = params.y_start + own_row * params.y_stride;
    let word = start / PER_WORD + index % params.run_words;
    if own_row >= params.rows || word * PER_WORD >= start + params.run { return; }

    var value = 0u;
    var covered = 0u;
    for (var lane = 0u; lane < PER_WORD; lane++) {
        let element = word * PER_WORD + lane;
        let row = (element - params.y_start) / params.y_stride;
        let column = (element - params.y_start) % params.y_stride;
        if element < params.y_start || row >= params.rows || column >= params.run { continue; }
        if row < own_row { return; }
        let source = params.x_start + row * params.x_stride + column;
        value |= ((x[source / PER_WORD] >> (source % PER_WORD * BITS)) & MASK) << (lane * BITS);
        covered |= MASK << (lane * BITS);
    }
    if covered != 0xffffffff { value |= y[word] & ~covered; }
    y[word] = value;
}
