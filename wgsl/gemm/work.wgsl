// A workgroup's share of a tiled product: TILE_M rows by TILE_N channels of one block and one matrix. It walks their sums
// in steps of CHUNKS chunks, which pass through workgroup memory.
//
// Other files define what a `Chunk` is, `depth_chunks`, `weights_start`, `load_input` and `load_weights`.

// When loading, an invocation keeps to one chunk of every LOAD_STRIDE-th row.
const LOAD_STRIDE = THREADS / CHUNKS;
const INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

struct Work {
    first_row: u32,
    end_row: u32,
    matrix: u32,
    weights_start: u32,
    block: u32,
    first_quad: u32,
    end_quad: u32,
    split: u32,
    first_step: u32,
    end_step: u32,
}

fn find_work(index: u32) -> Work {
    let g = gemm();
    let block_tiles = div_ceil(g.block_outputs, TILE_N / 4);
    let column_tiles = div_ceil(out_quads(), g.block_outputs) * block_tiles;
    let band = index / column_tiles / g.splits;

    var work: Work;
    work.first_row = band * TILE_M;
    work.end_row = row_count();
    if has_flag(BATCHED) {
        let bands = div_ceil(g.matrix_rows, TILE_M);
        work.matrix = min(band / bands, row_count() / g.matrix_rows - 1);
        work.first_row = work.matrix * g.matrix_rows + (band - work.matrix * bands) * TILE_M;
        work.end_row = (work.matrix + 1) * g.matrix_rows;
    }
    work.weights_start = weights_start(work.matrix);
    work.block = index % column_tiles / block_tiles;
    work.first_quad = work.block * g.block_outputs + index % block_tiles * (TILE_N / 4);
    work.end_quad = min((work.block + 1) * g.block_outputs, out_quads());
    work.split = index / column_tiles % g.splits;
    let steps = share_of(work.split, div_ceil(depth_chunks(), CHUNKS));
    work.first_step = steps.x;
    work.end_step = steps.y;
    return work;
}

var<private> anchors: array<Anchor, INPUT_LOADS>;
// The prefetched chunks of the next step.
var<private> next_inputs: array<Chunk, INPUT_LOADS>;
var<private> next_weights: array<Chunk, WEIGHT_LOADS>;

// The row of either tile that an invocation's load `i` is for.
fn load_row(i: u32, thread: u32) -> u32 { return thread / CHUNKS + i * LOAD_STRIDE; }

// Rows and channels past the edge of the problem load the last one again. Their sums are never stored.
fn load_channel(work: Work, i: u32, thread: u32) -> u32 { return min(work.first_quad * 4 + load_row(i, thread), gemm().out_channels - 1); }

fn find_anchors(work: Work, thread: u32) {
    for (var i = 0u; i < INPUT_LOADS; i++) { anchors[i] = anchor_of_row(min(work.first_row + load_row(i, thread), work.end_row - 1)); }
}

// Chunks past the end of the workgroup's share of the sum are zero.
fn fetch(work: Work, step: u32, thread: u32) {
    let k = step * CHUNKS + thread % CHUNKS;
    let loading = step < work.end_step && (depth_chunks() % CHUNKS == 0 || k < depth_chunks());
    for (var i = 0u; i < INPUT_LOADS; i++) {
        next_inputs[i] = Chunk();
        if loading { next_inputs[i] = load_input(anchors[i], work.block, k); }
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        next_weights[i] = Chunk();
        if loading { next_weights[i] = load_weights(work.weights_start, load_channel(work, i, thread), k); }
    }
}
