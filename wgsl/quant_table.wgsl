// Pairs a tensor of scales with a tensor of zero points. An invocation writes one entry of the table.

struct Params {
    entries: u32,
    // 0 when one zero point serves all entries, else 1.
    zero_stride: u32,
}

@group(0) @binding(0) var<storage, read> scales: array<f32>;
@group(0) @binding(1) var<storage, read> zero_points: array<u32>;
@group(0) @binding(2) var<storage, read_write> table: array<Encoding>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let entry = invocation_index(grid, thread);
    if entry < params.entries {
        let at = entry * params.zero_stride;
        table[entry] = Encoding(scales[entry], pick_z(zero_points[at / Z_PER_WORD], at));
    }
}
