// Convolution on matrix units, as an implicit GEMM. The loads are those of tiled.wgsl, and matrix/tile.wgsl multiplies.
//
// WGSL's matrices hold only floats, so bytes are widened to f16. Their products are integers of at most 2^14, and an f32
// holds the sum of 1,024 of those exactly. So the sums move into integers after every segment of that many terms.
//
// Other files define `Chunk`, CHUNK_TERMS, `row_chunks`, `load_input`, `load_weights` and `put_chunk`.

const CHUNKS = STEP / CHUNK_TERMS;
const SEGMENT_STEPS = select(1u << 30, 1024 / STEP, X_TYPE == I8);
// When loading, an invocation keeps to one chunk of every LOAD_STRIDE-th row.
const LOAD_STRIDE = THREADS / CHUNKS;
const INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;
// The quads of `staged` that an invocation takes.
const TURNS = (STAGED / 4 + THREADS - 1) / THREADS;

var<private> anchors: array<Anchor, INPUT_LOADS>;
// The prefetched chunks of the next step.
var<private> next_inputs: array<Chunk, INPUT_LOADS>;
var<private> next_weights: array<Chunk, WEIGHT_LOADS>;
// [fragment][turn]
var<private> totals: array<Sums, FRAGMENTS * TURNS>;

// A workgroup's share of the problem.
struct Work {
    band: Band,
    block: u32,
    first_quad: u32,
    // The chunks in a whole sum, and the end of those that this workgroup adds.
    depth: u32,
    end_chunk: u32,
}

fn fetch(work: Work, step: u32, thread: u32) {
    let g = geometry();
    let k = step * CHUNKS + thread % CHUNKS;
    for (var i = 0u; i < INPUT_LOADS; i++) {
        next_inputs[i] = Chunk();
        if k < work.end_chunk { next_inputs[i] = load_input(anchors[i], work.block, k); }
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        let channel = min(work.first_quad * 4 + thread / CHUNKS + i * LOAD_STRIDE, g.out_channels - 1);
        next_weights[i] = Chunk();
        if k < work.end_chunk { next_weights[i] = load_weights(channel, (work.band.matrix * g.out_channels + channel) * work.depth + k); }
    }
}

fn stash(thread: u32) {
    let column = thread % CHUNKS * CHUNK_TERMS;
    for (var i = 0u; i < INPUT_LOADS; i++) {
        let row = thread / CHUNKS + i * LOAD_STRIDE;
        if TILE_M % LOAD_STRIDE == 0 || row < TILE_M { put_chunk(row, column, next_inputs[i]); }
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        let row = thread / CHUNKS + i * LOAD_STRIDE;
        if TILE_N % LOAD_STRIDE == 0 || row < TILE_N { put_chunk(TILE_M + row, column, next_weights[i]); }
    }
}

fn take_staged(fragment: u32, thread: u32) {
    for (var turn = 0u; turn < TURNS; turn++) {
        let at = 4 * (turn * THREADS + thread) % STAGED;
        totals[fragment * TURNS + turn] += Sums(staged_quad(at / CELL_LANES));
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    let g = geometry();
    let block_tiles = div_ceil(g.block_quads, TILE_N / 4);
    let column_tiles = div_ceil(out_quads(), g.block_quads) * block_tiles;
    let column_tile = workgroup_index(grid) % column_tiles;
    let split = workgroup_index(grid) / column_tiles % g.splits;
    let band = band_of(workgroup_index(grid) / column_tiles / g.splits, TILE_M);
    let block = column_tile / block_tiles;
    let depth = row_chunks() * g.window.kernel.y * g.window.kernel.z;
    let steps = share_of(split, div_ceil(depth, CHUNKS));
    let first_quad = block * g.block_quads + column_tile % block_tiles * (TILE_N / 4);
    let work = Work(band, block, first_quad, depth, min(depth, steps.y * CHUNKS));

    // Rows past either edge of the problem load the last row again. Their sums are never stored.
    for (var i = 0u; i < INPUT_LOADS; i++) {
        anchors[i] = anchor_of(min(band.first + thread / CHUNKS + i * LOAD_STRIDE, band.end - 1));
    }
    fetch(work, steps.x, thread);
    for (var first = steps.x; first < steps.y; first += SEGMENT_STEPS) {
        for (var step = first; step < min(first + SEGMENT_STEPS, steps.y); step++) {
            stash(thread);
            fetch(work, step + 1, thread);
            workgroupBarrier();
            multiply_step(subgroup);
            workgroupBarrier();
        }
        drain(thread, subgroup);
    }

    let end_quad = min((block + 1) * g.block_quads, out_quads());
    for (var turn = 0u; turn < TURNS; turn++) {
        let at = 4 * (turn * THREADS + thread);
        for (var across = 0u; across < FRAGMENTS_N; across++) {
            let corner = staged_place(across, at);
            let quad = first_quad + corner.y / 4;
            if at < STAGED && quad < end_quad {
                let channels = channels_of(band.matrix, quad);
                for (var down = 0u; down < FRAGMENTS_M; down++) {
                    let pixel = band.first + corner.x + down * SIDE;
                    if pixel < band.end { store(totals[(down * FRAGMENTS_N + across) * TURNS + turn], pixel, quad, split, channels); }
                }
            }
        }
    }
}
