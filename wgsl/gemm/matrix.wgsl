// A tiled product on matrix units. work.wgsl loads the operands, and matrix/tile.wgsl multiplies them.
//
// WGSL's matrices hold only floats, so bytes are widened to f16. Their products are integers of at most 2^14, and an f32
// holds the sum of 1,024 of those exactly. So the sums move into integers after every segment of that many terms. Weights
// lose their zero points as they are widened, which may double a product.
//
// Another file defines CHUNK_TERMS and `put_chunk`.

const CHUNKS = STEP / CHUNK_TERMS;
const SEGMENT_STEPS = select(1u << 30, (1024u >> ASYMMETRIC) / STEP, X_TYPE == I8);
// The quads of `staged` that an invocation takes.
const TURNS = (STAGED / 4 + THREADS - 1) / THREADS;

// [fragment][turn]
var<private> totals: array<Sums, FRAGMENTS * TURNS>;
// The zero points of the weights that an invocation loads.
var<private> zeros: array<i32, WEIGHT_LOADS>;

fn stash(thread: u32) {
    let column = thread % CHUNKS * CHUNK_TERMS;
    for (var i = 0u; i < INPUT_LOADS; i++) {
        let row = load_row(i, thread);
        if TILE_M % LOAD_STRIDE == 0 || row < TILE_M { put_chunk(row, column, next_inputs[i], 0); }
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        let row = load_row(i, thread);
        if TILE_N % LOAD_STRIDE == 0 || row < TILE_N { put_chunk(TILE_M + row, column, next_weights[i], zeros[i]); }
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
    let work = find_work(workgroup_index(grid));
    find_anchors(work, thread);
    fetch(work, work.first_step, thread);
    if bool(ASYMMETRIC) {
        for (var i = 0u; i < WEIGHT_LOADS; i++) { zeros[i] = weight_zero(load_channel(work, i, thread)); }
    }

    for (var first = work.first_step; first < work.end_step; first += SEGMENT_STEPS) {
        for (var step = first; step < min(first + SEGMENT_STEPS, work.end_step); step++) {
            stash(thread);
            fetch(work, step + 1, thread);
            workgroupBarrier();
            multiply_step(subgroup);
            workgroupBarrier();
        }
        drain(thread, subgroup);
    }

    for (var turn = 0u; turn < TURNS; turn++) {
        let at = 4 * (turn * THREADS + thread);
        for (var across = 0u; across < FRAGMENTS_N; across++) {
            let corner = staged_place(across, at);
            let quad = work.first_quad + corner.y / 4;
            if at < STAGED && quad < work.end_quad {
                let channels = channels_of(work.matrix, quad);
                for (var down = 0u; down < FRAGMENTS_M; down++) {
                    let row = work.first_row + corner.x + down * SIDE;
                    if row < work.end_row { store(totals[(down * FRAGMENTS_N + across) * TURNS + turn], row, quad, work.split, channels); }
                }
            }
        }
    }
}
