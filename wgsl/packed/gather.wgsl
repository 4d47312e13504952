// Decodes the rows of a packed table that indices list. An invocation owns one unit of one row.

@group(0) @binding(0) var<storage, read> indices: array<i32>;
@group(0) @binding(3) var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < params.count * row_units() {
        let wanted = indices[index / row_units()];
        let rows = i32(params.table_rows);
        // The host cannot check indices that are a tensor's contents, so this clamp keeps the load in bounds. A row
        // of an earlier part of the table wraps around to a large number.
        let row = u32(clamp(select(wanted, wanted + rows, wanted < 0), 0, rows - 1)) - params.first_row;
        var unit = mat4x4f();
        if row < params.weight_rows { unit = decode_unit(load_unit(row, index % row_units())); }
        y[4 * index] = unit[0];
        y[4 * index + 1] = unit[1];
        y[4 * index + 2] = unit[2];
        y[4 * index + 3] = unit[3];
    }
}
