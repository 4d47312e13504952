// Finds the encoding that covers a tensor's range, and writes it and the bytes.

@group(0) @binding(1) var<storage, read> range: State;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;
@group(0) @binding(3) var<storage, read_write> y_encoding: Encoding;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = invocation_index(grid, thread);
    // This load is under way while the encoding is computed.
    var found = x[min(first, quad_count() - 1)];
    let encoding = result(range);
    if first == 0 { y_encoding = encoding; }

    // With four quads to a turn, this takes half as long again on an H100.
    for (var quad = first; quad < quad_count(); quad += params.workgroups * WORKGROUP) {
        if quad != first { found = x[quad]; }
        y[quad] = encode_i8(quantize_quad(decode_x(found), encoding));
    }
}
