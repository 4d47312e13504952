// Finds the encoding that covers a tensor's range, and writes it and the bytes.

@group(0) @binding(1) var<storage, read> range: State;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;
@group(0) @binding(3) var<storage, read_write> y_encoding: Encoding;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = workgroup_index(grid) * BURST * WORKGROUP + thread;
    // These loads are under way while the encoding is computed.
    var found = load_burst(first);
    let encoding = result(range);
    if first == 0 { y_encoding = encoding; }

    for (var start = first; start < quad_count(); start += params.workgroups * BURST * WORKGROUP) {
        if start != first { found = load_burst(start); }
        for (var i = 0u; i < BURST; i++) {
            let bytes = encode_i8(quantize_quad(decode_x(found[i]), encoding));
            if start + i * WORKGROUP < quad_count() { y[start + i * WORKGROUP] = bytes; }
        }
    }
}
