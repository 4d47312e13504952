// A packed matrix times many rows, in f32.
//
// A workgroup owns TILE input rows by TILE slots, and walks their sums one unit at a time. Half of its invocations
// load the inputs, and the other half decode the weights. Each then multiplies ROWS rows by four slots.

@group(0) @binding(0) var<storage, read> x: array<vec4f>;
// Only the other products read this binding.
@group(0) @binding(3) var<storage, read> unused: array<u32>;

const TILE = 64u;
const THREADS = 2 * TILE;
const ROWS = 8u;
const ACROSS = TILE / 4;

// [quad][input row] and then [quad][slot % 4][slot / 4], so that neighbouring invocations read neighbouring vectors.
var<workgroup> tile: array<vec4f, 4 * THREADS>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row_tiles = div_ceil(params.count, TILE);
    let first_row = workgroup_index(grid) % row_tiles * TILE;
    let first_slot = workgroup_index(grid) / row_tiles * TILE;
    let own_row = min(first_row + thread, params.count - 1);
    let own_weights = weight_row(first_slot + thread % ACROSS * 4 + thread % TILE / ACROSS);
    let column = thread % ACROSS;
    let row = thread / ACROSS * ROWS;

    var sums: array<vec4f, ROWS>;
    for (var unit = 0u; unit < row_units(); unit++) {
        var loaded: mat4x4f;
        if thread < TILE {
            let at = (own_row * row_units() + unit) * 4;
            loaded = mat4x4f(x[at], x[at + 1], x[at + 2], x[at + 3]);
        } else {
            loaded = decode_unit(load_unit(own_weights, unit));
        }
        // All invocations must finish reading the tile before any overwrites it.
        workgroupBarrier();
        tile[thread] = loaded[0];
        tile[THREADS + thread] = loaded[1];
        tile[2 * THREADS + thread] = loaded[2];
        tile[3 * THREADS + thread] = loaded[3];
        workgroupBarrier();

        for (var quad = 0u; quad < 4; quad++) {
            let at = quad * THREADS + TILE + column;
            let w = transpose(mat4x4f(tile[at], tile[at + ACROSS], tile[at + 2 * ACROSS], tile[at + 3 * ACROSS]));
            for (var i = 0u; i < ROWS; i++) {
                let inputs = tile[quad * THREADS + row + i];
                sums[i] = sums[i] + w[0] * inputs.x + w[1] * inputs.y + w[2] * inputs.z + w[3] * inputs.w;
            }
        }
    }

    let pair = first_slot / 2 + 2 * column;
    for (var i = 0u; i < ROWS; i++) {
        let own = first_row + row + i;
        store_pair(sums[i].xy, load_addends(own, pair), own, pair);
        store_pair(sums[i].zw, load_addends(own, pair + 1), own, pair + 1);
    }
}
