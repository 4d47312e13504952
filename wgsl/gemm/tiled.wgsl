// A tiled product on packed dot products or on floats. spirv/dot.glsl is the GLSL version.
//
// An invocation owns ROWS rows by four channels of the tile that work.wgsl describes. Another file defines `accumulate`
// and ONES.

const COLUMNS = TILE_N / 4;
const THREADS = TILE_M / ROWS * COLUMNS;

// [chunk][row] and [chunk][channel % 4][channel / 4]: neighbouring invocations read neighbouring chunks.
// The padding spreads a row's chunks over the banks when they are written.
const INPUT_PITCH = TILE_M + 2;
const WEIGHT_PITCH = TILE_N + 2;
var<workgroup> input_tile: array<Chunk, CHUNKS * INPUT_PITCH>;
var<workgroup> weight_tile: array<Chunk, CHUNKS * WEIGHT_PITCH>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let work = find_work(workgroup_index(grid));
    find_anchors(work, thread);

    let column = thread % COLUMNS;
    let row = thread / COLUMNS * ROWS;
    var sums: array<Sums, ROWS>;
    // If ASYMMETRIC: the sum of each row's inputs, which the weights' zero points multiply.
    var row_sums: array<XValue, ROWS>;

    // Software pipelining: each iteration issues the global loads of one step, and multiplies the previous step while
    // they are in flight.
    for (var step = work.first_step; step <= work.end_step; step++) {
        fetch(work, step, thread);
        if step > work.first_step {
            for (var chunk = 0u; chunk < CHUNKS; chunk++) {
                let at = chunk * WEIGHT_PITCH + column;
                let w0 = weight_tile[at];
                let w1 = weight_tile[at + COLUMNS];
                let w2 = weight_tile[at + 2 * COLUMNS];
                let w3 = weight_tile[at + 3 * COLUMNS];
                for (var i = 0u; i < ROWS; i++) {
                    let inputs = input_tile[chunk * INPUT_PITCH + row + i];
                    sums[i] = Sums(
                        accumulate(inputs, w0, sums[i].x),
                        accumulate(inputs, w1, sums[i].y),
                        accumulate(inputs, w2, sums[i].z),
                        accumulate(inputs, w3, sums[i].w),
                    );
                    if bool(ASYMMETRIC) { row_sums[i] = accumulate(inputs, ONES, row_sums[i]); }
                }
            }
        }
        // All invocations must finish reading the tiles before any overwrites them.
        workgroupBarrier();

        for (var i = 0u; i < INPUT_LOADS; i++) {
            let own = load_row(i, thread);
            if own < TILE_M { input_tile[thread % CHUNKS * INPUT_PITCH + own] = next_inputs[i]; }
        }
        for (var i = 0u; i < WEIGHT_LOADS; i++) {
            let own = load_row(i, thread);
            if own < TILE_N { weight_tile[thread % CHUNKS * WEIGHT_PITCH + own % 4 * COLUMNS + own / 4] = next_weights[i]; }
        }
        workgroupBarrier();
    }

    let quad = work.first_quad + column;
    if quad < work.end_quad {
        let channels = channels_of(work.matrix, quad);
        for (var i = 0u; i < ROWS; i++) {
            if bool(ASYMMETRIC) { sums[i] -= Sums(channels.weight_zero) * row_sums[i]; }
            if work.first_row + row + i < work.end_row { store(sums[i], work.first_row + row + i, quad, work.split, channels); }
        }
    }
}
