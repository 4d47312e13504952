// Writes the values and the positions of each row's one remaining run.

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> entries: array<Entry>;
@group(0) @binding(2) var<storage, read_write> values: array<u32>;
@group(0) @binding(3) var<storage, read_write> positions: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < params.rows * params.k {
        let position = entries[index].y;
        values[index] = x[index / params.k * params.length + position];
        positions[index] = position;
    }
}
