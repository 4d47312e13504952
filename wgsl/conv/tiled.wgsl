// Convolution as an implicit GEMM: the left matrix is gathered from the input as it is loaded. spirv/conv_dot.comp is
// the GLSL version.
//
// A workgroup owns TILE_M output pixels by TILE_N output channels of one block. It walks their sums in steps
// of CHUNKS chunks: 16 bytes each, or four floats. An invocation owns ROWS pixels by four channels.
//
// Other files define what a chunk is, through `load_input`, `load_weights`, `row_chunks` and `accumulate`.

const COLUMNS = TILE_N / 4;
const THREADS = TILE_M / ROWS * COLUMNS;
// When loading, an invocation keeps to one chunk of every LOAD_STRIDE-th row.
const LOAD_STRIDE = THREADS / CHUNKS;
const INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

// [chunk][pixel] and [chunk][channel % 4][channel / 4]: neighbouring invocations read neighbouring chunks.
// The padding spreads a row's chunks over the banks when they are written.
const INPUT_PITCH = TILE_M + 2;
const WEIGHT_PITCH = TILE_N + 2;
var<workgroup> input_tile: array<Chunk, CHUNKS * INPUT_PITCH>;
var<workgroup> weight_tile: array<Chunk, CHUNKS * WEIGHT_PITCH>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = geometry();
    let block_tiles = div_ceil(g.block_quads, COLUMNS);
    let column_tiles = div_ceil(out_quads(), g.block_quads) * block_tiles;
    let column_tile = workgroup_index(grid) % column_tiles;
    let split = workgroup_index(grid) / column_tiles % g.splits;
    let band = band_of(workgroup_index(grid) / column_tiles / g.splits, TILE_M);
    let block = column_tile / block_tiles;
    let first_quad = block * g.block_quads + column_tile % block_tiles * COLUMNS;
    let end_quad = min((block + 1) * g.block_quads, out_quads());

    let depth = row_chunks() * g.window.kernel.y * g.window.kernel.z;
    let steps = share_of(split, div_ceil(depth, CHUNKS));

    // Rows past either edge of the problem load the last row again. Their sums are never stored.
    let load_chunk = thread % CHUNKS;
    let load_row = thread / CHUNKS;
    var anchors: array<Anchor, INPUT_LOADS>;
    for (var i = 0u; i < INPUT_LOADS; i++) {
        anchors[i] = anchor_of(min(band.first + load_row + i * LOAD_STRIDE, band.end - 1));
    }

    let column = thread % COLUMNS;
    let row = thread / COLUMNS * ROWS;
    var sums: array<Sums, ROWS>;
    var next_inputs: array<Chunk, INPUT_LOADS>;
    var next_weights: array<Chunk, WEIGHT_LOADS>;

    // Software pipelining: each iteration issues the global loads of one step, and multiplies the previous step while
    // they are in flight.
    for (var step = steps.x; step <= steps.y; step++) {
        let k = step * CHUNKS + load_chunk;
        let loading = step < steps.y && (depth % CHUNKS == 0 || k < depth);
        for (var i = 0u; i < INPUT_LOADS; i++) {
            next_inputs[i] = Chunk();
            if loading { next_inputs[i] = load_input(anchors[i], block, k); }
        }
        for (var i = 0u; i < WEIGHT_LOADS; i++) {
            let channel = min(first_quad * 4 + load_row + i * LOAD_STRIDE, g.out_channels - 1);
            next_weights[i] = Chunk();
            if loading { next_weights[i] = load_weights(channel, (band.matrix * g.out_channels + channel) * depth + k); }
        }

        if step > steps.x {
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
                }
            }
        }
        // All invocations must finish reading the tiles before any overwrites them.
        workgroupBarrier();

        for (var i = 0u; i < INPUT_LOADS; i++) {
            let pixel = load_row + i * LOAD_STRIDE;
            if pixel < TILE_M { input_tile[load_chunk * INPUT_PITCH + pixel] = next_inputs[i]; }
        }
        for (var i = 0u; i < WEIGHT_LOADS; i++) {
            let channel = load_row + i * LOAD_STRIDE;
            if channel < TILE_N {
                weight_tile[load_chunk * WEIGHT_PITCH + channel % 4 * COLUMNS + channel / 4] = next_weights[i];
            }
        }
        workgroupBarrier();
    }

    let quad = first_quad + column;
    if quad < end_quad {
        let channels = channels_of(band.matrix, quad);
        for (var i = 0u; i < ROWS; i++) {
            let pixel = band.first + row + i;
            if pixel < band.end { store(sums[i], pixel, quad, split, channels); }
        }
    }
}
