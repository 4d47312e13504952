// A packed matrix times many rows, on matrix units. narrow.wgsl has rounded the input to f16, and the weights are
// decoded to f16 on their way into workgroup memory. matrix/tile.wgsl multiplies them.

@group(0) @binding(0) var<storage, read> x: array<vec4u>;
@group(0) @binding(3) var<storage, read> factors: array<f32>;

// When loading, an invocation keeps to one unit of every LOAD_STRIDE-th row.
const STEP_UNITS = STEP / 16;
const LOAD_STRIDE = THREADS / STEP_UNITS;
const INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

// The prefetched units of the next step.
var<private> next_inputs: array<vec4u, 2 * INPUT_LOADS>;
var<private> next_weights: array<Unit, WEIGHT_LOADS>;

// Rows and units past the end load the last one again.
fn fetch(first_row: u32, first_slot: u32, step: u32, thread: u32) {
    let unit = min(step * STEP_UNITS + thread % STEP_UNITS, row_units() - 1);
    for (var i = 0u; i < INPUT_LOADS; i++) {
        let at = 2 * (min(first_row + i * LOAD_STRIDE + thread / STEP_UNITS, params.count - 1) * row_units() + unit);
        next_inputs[2 * i] = x[at];
        next_inputs[2 * i + 1] = x[at + 1];
    }
    for (var i = 0u; i < WEIGHT_LOADS; i++) {
        next_weights[i] = load_unit(weight_row(first_slot + i * LOAD_STRIDE + thread / STEP_UNITS), unit);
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

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    let row_tiles = div_ceil(params.count, TILE_M);
    let first_row = workgroup_index(grid) % row_tiles * TILE_M;
    let first_slot = workgroup_index(grid) / row_tiles * TILE_N;

    fetch(first_row, first_slot, 0, thread);
    for (var step = 0u; step < div_ceil(row_units(), STEP_UNITS); step++) {
        stash(step, thread);
        fetch(first_row, first_slot, step + 1, thread);
        workgroupBarrier();
        multiply_step(subgroup);
        workgroupBarrier();
    }

    for (var fragment = 0u; fragment < FRAGMENTS; fragment++) {
        stage(fragment, subgroup);
        for (var at = 2 * thread; at < STAGED; at += 2 * THREADS) {
            let place = staged_place(fragment, at);
            let row = first_row + place.x;
            let pair = (first_slot + place.y) / 2;
            let sums = vec2f(staged[at], staged[at + 1]) * factors[min(row, params.count - 1)];
            store_pair(sums, load_addends(row, pair), row, pair);
        }
    }
}
