// Splits a quantization table into a tensor of scales and a tensor of zero points. An invocation moves four entries.

struct Params {
    entries: u32,
}

@group(0) @binding(0) var<storage, read> table: array<Encoding>;
@group(0) @binding(1) var<storage, read_write> scales: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> zero_points: array<ZQuad>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if 4 * quad < params.entries {
        // The lanes past the last entry are padding, and repeat that entry.
        let at = min(4 * quad + LANE, vec4u(params.entries - 1));
        scales[quad] = vec4f(table[at.x].scale, table[at.y].scale, table[at.z].scale, table[at.w].scale);
        zero_points[quad] = encode_z(vec4i(table[at.x].zero, table[at.y].zero, table[at.z].zero, table[at.w].zero));
    }
}
