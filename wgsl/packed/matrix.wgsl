// A packed matrix times many rows, on matrix units. narrow.wgsl has rounded the input to f16, and the weights are
// decoded to f16 on their way into workgroup memory. matrix/tile.wgsl multiplies them.

@group(0) @binding(0) var<storage, read> x: array<vec4u>;
@group(0) @binding(3) var<storage, read> factors: array<f32>;

// When loading, an invocation keeps to one unit of every LOAD_STRIDE-th row.
const STEP_UNITS = STEP / 16;
const LOAD_STRIDE = THREADS / STEP_UNITS;
const INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

// The first row and the first slot of the tile.
var<private> corner: vec2u;
// The prefetched units of the next step.
var<private> next_inputs: array<vec4u, 2 * INPUT_LOADS>;
var<private> next_weights: array<Unit, WEIGHT_LOADS>;

// Rows and units past the end load the last one again.
fn fetch(step: u32, thread: u32) {
    let unit = min(step * STEP_UNITS + thread % STEP_UNITS, row_units() - 1);
    for (var i = 0u; i < INPUT_LOADS; i++) {
        let at = 2 * (min(corner.x + i * LOAD_STRIDE + thread / STEP_UNITS, params.count - 1) * row_units() + unit);
        next_inputs[2 * i] = x[at];
        next_inputs[2 * i + 1] = x[at + 1];
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        next_weights[i] = load_unit(weight_row(corner.y + i * LOAD_STRIDE + thread / STEP_UNITS), unit);
    }
}

fn stash(step: u32, thread: u32) {
    let column = thread % STEP_UNITS * 16;
    let in_sum = row_units() % STEP_UNITS == 0 || step * STEP_UNITS + thread % STEP_UNITS < row_units();
    for (var i = 0u; i < INPUT_LOADS; i++) {
        let row = i * LOAD_STRIDE + thread / STEP_UNITS;
        if TILE_M % LOAD_STRIDE == 0 || row < TILE_M {
            put_halves(row, column, select(vec4u(0), next_inputs[2 * i], in_sum));
            put_halves(row, column + 8, select(vec4u(0), next_inputs[2 * i + 1], in_sum));
        }
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        let row = i * LOAD_STRIDE + thread / STEP_UNITS;
        let w = decode_unit(next_weights[i]);
        if TILE_N % LOAD_STRIDE == 0 || row < TILE_N {
            put_floats(TILE_M + row, column, w[0], w[1]);
            put_floats(TILE_M + row, column + 8, w[2], w[3]);
        }
    }
}

fn take_staged(fragment: u32, thread: u32) {
    for (var at = 4 * thread; at < STAGED; at += 4 * THREADS) {
        let place = corner + staged_place(fragment, at);
        let sums = staged_quad(at / CELL_LANES) * factors[min(place.x, params.count - 1)];
        let pair = place.y / 2;
        let addends = mat2x4f(load_addends(place.x, pair), load_addends(place.x, pair + 1));
        store_pair(sums.xy, addends[0], place.x, pair);
        store_pair(sums.zw, addends[1], place.x, pair + 1);
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    let row_tiles = div_ceil(params.count, TILE_M);
    corner = vec2u(workgroup_index(grid) % row_tiles * TILE_M, workgroup_index(grid) / row_tiles * TILE_N);

    fetch(0, thread);
    for (var step = 0u; step < div_ceil(row_units(), STEP_UNITS); step++) {
        stash(step, thread);
        fetch(step + 1, thread);
        workgroupBarrier();
        multiply_step(subgroup);
        workgroupBarrier();
    }
    drain(thread, subgroup);
}
