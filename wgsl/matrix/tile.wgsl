// A workgroup's tile of a product on matrix units, with f16 operands and f32 sums.
//
// The tile is TILE_M by TILE_N, and its sums advance in steps of STEP terms. The subgroups form a grid of SUBGROUPS_M by
// SUBGROUPS_N, and each owns FRAGMENTS_M by FRAGMENTS_N of the hardware's matrices, which are SIDE by SIDE.
//
// THREADS assumes the device's largest subgroups. If the driver picks smaller ones, the surplus subgroups repeat the
// work of the first ones, and store the same values.

enable f16;
enable wgpu_cooperative_matrix;

const TILE_M = SUBGROUPS_M * FRAGMENTS_M * SIDE;
const TILE_N = SUBGROUPS_N * FRAGMENTS_N * SIDE;
const SUBGROUPS = SUBGROUPS_M * SUBGROUPS_N;
const FRAGMENTS = FRAGMENTS_M * FRAGMENTS_N;

// One step's operands: TILE_M rows of the left matrix, and then TILE_N columns of the right one. A row's padding
// avoids bank conflicts. Another file defines `Cell`, CELL_HALVES and `put_quad`.
const PITCH = (STEP + 8) / CELL_HALVES;
var<workgroup> operands: array<Cell, (TILE_M + TILE_N) * PITCH>;

// One fragment of each subgroup, on its way out.
const STAGED = SUBGROUPS * SIDE * SIDE;
var<workgroup> staged: array<f32, STAGED>;

var<private> fragments: array<Fragment, FRAGMENTS>;

// Stores eight terms of a row of `operands`.
fn put_floats(row: u32, column: u32, low: vec4f, high: vec4f) {
    let at = row * PITCH + column / CELL_HALVES;
    put_quad(at, vec4<f16>(low));
    put_quad(at + 4 / CELL_HALVES, vec4<f16>(high));
}

// naga has no bitcast to f16. Drivers cancel the two conversions.
fn put_halves(row: u32, column: u32, eight: vec4u) { put_floats(row, column, decode_f16(eight.xy), decode_f16(eight.zw)); }

fn multiply_step(subgroup: u32) {
    let left = subgroup / SUBGROUPS_N % SUBGROUPS_M * FRAGMENTS_M * SIDE * PITCH;
    let right = (TILE_M + subgroup % SUBGROUPS_N * FRAGMENTS_N * SIDE) * PITCH;
    for (var k = 0u; k < STEP / CELL_HALVES; k += SIDE / CELL_HALVES) {
        var columns: array<RightMatrix, FRAGMENTS_N>;
        for (var j = 0u; j < FRAGMENTS_N; j++) {
            columns[j] = coopLoad<RightMatrix>(&operands[right + j * SIDE * PITCH + k], PITCH);
        }
        for (var i = 0u; i < FRAGMENTS_M; i++) {
            let rows = coopLoadT<LeftMatrix>(&operands[left + i * SIDE * PITCH + k], PITCH);
            for (var j = 0u; j < FRAGMENTS_N; j++) {
                fragments[i * FRAGMENTS_N + j] = coopMultiplyAdd(rows, columns[j], fragments[i * FRAGMENTS_N + j]);
            }
        }
    }
}

// Copies one fragment of every subgroup to `staged`, since the layout of a fragment among invocations is unspecified.
fn stage(fragment: u32, subgroup: u32) {
    workgroupBarrier();
    // A constant index keeps the fragments in registers, even where the driver does not unroll the caller's loop.
    for (var own = 0u; own < FRAGMENTS; own++) {
        if own == fragment { coopStoreT(fragments[own], &staged[subgroup % SUBGROUPS * SIDE * SIDE], SIDE); }
    }
    workgroupBarrier();
}

// The row and the column in the tile of `staged[at]`.
fn staged_place(fragment: u32, at: u32) -> vec2u {
    let subgroup = at / (SIDE * SIDE);
    let corner = vec2u(subgroup / SUBGROUPS_N * FRAGMENTS_M, subgroup % SUBGROUPS_N * FRAGMENTS_N);
    return (corner + vec2u(fragment / FRAGMENTS_N, fragment % FRAGMENTS_N)) * SIDE + vec2u(at / SIDE % SIDE, at % SIDE);
}
