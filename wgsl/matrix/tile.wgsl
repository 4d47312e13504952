// A workgroup's tile of a product on matrix units, with f16 operands and f32 sums.
//
// The tile is TILE_M by TILE_N, and its sums advance in steps of STEP terms. The subgroups form a grid of SUBGROUPS_M by
// SUBGROUPS_N, and each owns FRAGMENTS_M by FRAGMENTS_N of the hardware's matrices, which are SIDE by SIDE.
//
// THREADS assumes the device's largest subgroups. If the driver picks smaller ones, the surplus subgroups repeat the
// work of the first ones, and store the same values.

const TILE_M = SUBGROUPS_M * FRAGMENTS_M * SIDE;
const TILE_N = SUBGROUPS_N * FRAGMENTS_N * SIDE;
const SUBGROUPS = SUBGROUPS_M * SUBGROUPS_N;
const FRAGMENTS = FRAGMENTS_M * FRAGMENTS_N;

// One step's operands: TILE_M rows of the left matrix, and then TILE_N columns of the right one. A row's padding
// avoids bank conflicts. Another file defines the cells, and the functions that reach them.
const PITCH = (STEP + 8) / CELL_LANES;
var<workgroup> operands: array<Cell, (TILE_M + TILE_N) * PITCH>;

// One fragment of each subgroup, on its way out.
const STAGED = SUBGROUPS * SIDE * SIDE;
var<workgroup> staged: array<SumCell, STAGED / CELL_LANES>;

var<private> fragments: array<Fragment, FRAGMENTS>;

// Stores eight terms of a row of `operands`.
fn put_floats(row: u32, column: u32, low: vec4f, high: vec4f) {
    let at = row * PITCH + column / CELL_LANES;
    put_quad(at, vec4<f16>(low));
    put_quad(at + 4 / CELL_LANES, vec4<f16>(high));
}

// naga has no bitcast to f16. Drivers cancel the two conversions.
fn put_halves(row: u32, column: u32, eight: vec4u) { put_floats(row, column, decode_f16(eight.xy), decode_f16(eight.zw)); }

// The loops over fragments, of at most four each way, are written out. NVIDIA's compiler does not unroll them for a large
// tile, and then keeps the fragments in memory, which is four times slower.
fn multiply_row(row: u32, left: u32, right: array<RightMatrix, 4>) {
    let rows = coopLoadT<LeftMatrix>(&operands[left + row * SIDE * PITCH], PITCH);
    let at = row * FRAGMENTS_N;
    fragments[at] = coopMultiplyAdd(rows, right[0], fragments[at]);
    if FRAGMENTS_N > 1 { fragments[at + 1] = coopMultiplyAdd(rows, right[1], fragments[at + 1]); }
    if FRAGMENTS_N > 2 { fragments[at + 2] = coopMultiplyAdd(rows, right[2], fragments[at + 2]); }
    if FRAGMENTS_N > 3 { fragments[at + 3] = coopMultiplyAdd(rows, right[3], fragments[at + 3]); }
}

fn multiply_step(subgroup: u32) {
    for (var k = 0u; k < STEP / CELL_LANES; k += SIDE / CELL_LANES) {
        let left = subgroup / SUBGROUPS_N % SUBGROUPS_M * FRAGMENTS_M * SIDE * PITCH + k;
        let at = (TILE_M + subgroup % SUBGROUPS_N * FRAGMENTS_N * SIDE) * PITCH + k;
        var right: array<RightMatrix, 4>;
        right[0] = coopLoad<RightMatrix>(&operands[at], PITCH);
        if FRAGMENTS_N > 1 { right[1] = coopLoad<RightMatrix>(&operands[at + SIDE * PITCH], PITCH); }
        if FRAGMENTS_N > 2 { right[2] = coopLoad<RightMatrix>(&operands[at + 2 * SIDE * PITCH], PITCH); }
        if FRAGMENTS_N > 3 { right[3] = coopLoad<RightMatrix>(&operands[at + 3 * SIDE * PITCH], PITCH); }
        multiply_row(0, left, right);
        if FRAGMENTS_M > 1 { multiply_row(1, left, right); }
        if FRAGMENTS_M > 2 { multiply_row(2, left, right); }
        if FRAGMENTS_M > 3 { multiply_row(3, left, right); }
    }
}

// The layout of a fragment among invocations is unspecified, so each passes through `staged`.
fn drain_one(fragment: u32, thread: u32, subgroup: u32) {
    workgroupBarrier();
    coopStoreT(fragments[fragment], &staged[subgroup % SUBGROUPS * SIDE * SIDE / CELL_LANES], SIDE / CELL_LANES);
    fragments[fragment] = Fragment();
    workgroupBarrier();
    take_staged(fragment, thread);
}

fn drain_row(row: u32, thread: u32, subgroup: u32) {
    drain_one(row * FRAGMENTS_N, thread, subgroup);
    if FRAGMENTS_N > 1 { drain_one(row * FRAGMENTS_N + 1, thread, subgroup); }
    if FRAGMENTS_N > 2 { drain_one(row * FRAGMENTS_N + 2, thread, subgroup); }
    if FRAGMENTS_N > 3 { drain_one(row * FRAGMENTS_N + 3, thread, subgroup); }
}

// Hands every fragment to the kernel's `take_staged`, and clears it.
fn drain(thread: u32, subgroup: u32) {
    drain_row(0, thread, subgroup);
    if FRAGMENTS_M > 1 { drain_row(1, thread, subgroup); }
    if FRAGMENTS_M > 2 { drain_row(2, thread, subgroup); }
    if FRAGMENTS_M > 3 { drain_row(3, thread, subgroup); }
}

// The row and the column in the tile of sum `at` of `staged`.
fn staged_place(fragment: u32, at: u32) -> vec2u {
    let subgroup = at / (SIDE * SIDE);
    let corner = vec2u(subgroup / SUBGROUPS_N * FRAGMENTS_M, subgroup % SUBGROUPS_N * FRAGMENTS_N);
    return (corner + vec2u(fragment / FRAGMENTS_N, fragment % FRAGMENTS_N)) * SIDE + vec2u(at / SIDE % SIDE, at % SIDE);
}
