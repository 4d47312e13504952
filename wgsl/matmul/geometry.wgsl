// Where a matrix product's operands lie, for gemm/common.wgsl. spirv/matmul.glsl is the GLSL version.
//
// Both sides are read in place through strides, which count elements and wrap where they are negative. The rows of the
// result run over the left side's rows, `in_pitch` apart, and then over up to three axes of a batch. `block_inputs` is the
// number of terms in a sum.

struct Sides {
    // The left side's rows, and the inner two axes of the batch.
    sizes: vec3u,
    rows: u32,
    // The strides of the batch's axes, from the innermost, and then the index of the first element.
    left: vec4u,
    right: vec4u,
    column_stride: u32,
    // The distance between the terms of a sum on either side.
    left_step: u32,
    right_step: u32,
    // 0, or for each side that is loaded term by term, its bit below.
    gathered: u32,
    // If ROW_SCALES: row r of the result has entry r % entries of the input's encodings.
    entries: u32,
    // NO_BATCH, BATCH_OF_MATRICES, or another number for a batch of any axes.
    batch: u32,
}

const NO_BATCH = 0u;
// One axis, with a matrix of weights for each position.
const BATCH_OF_MATRICES = 1u;

const LEFT = 1u;
const RIGHT = 2u;

struct Params {
    sides: Sides,
    gemm: Gemm,
}

override COLUMN_STRIDE = GENERIC;
override GATHERED = GENERIC;
override BATCH = GENERIC;

// The index of a row's first element.
alias Anchor = u32;

// A row's position among the left side's rows, and then in the batch.
fn place_of(row: u32) -> vec4u {
    let batch = known(BATCH, params.sides.batch);
    if batch == NO_BATCH { return vec4u(row, 0, 0, 0); }
    if batch == BATCH_OF_MATRICES { return vec4u(row % gemm().matrix_rows, row / gemm().matrix_rows, 0, 0); }
    return unflatten(row, params.sides.sizes);
}

// The index of a side's first element at a place in the batch.
fn matrix_start(strides: vec4u, place: vec4u) -> u32 { return strides.w + place.y * strides.x + place.z * strides.y + place.w * strides.z; }

fn anchor_of_row(row: u32) -> Anchor {
    let place = place_of(row);
    return matrix_start(params.sides.left, place) + place.x * gemm().in_pitch;
}

const DROPS_ROWS = false;

fn row_count() -> u32 { return params.sides.rows; }
fn output_row(row: u32) -> u32 { return row; }
fn residual_pitch() -> u32 { return gemm().out_pitch; }
fn input_entry(row: u32) -> u32 { return row % params.sides.entries; }
