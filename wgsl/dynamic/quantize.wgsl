// The second dispatch of a dynamic quantization: finds the encoding, and writes it and the bytes.

@group(0) @binding(1) var<storage, read> states: array<State>;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;
@group(0) @binding(3) var<storage, read_write> y_encoding: Encoding;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = workgroup_index(grid) * BURST * WORKGROUP + thread;
    // These loads are under way while the states are merged.
    var found = load_burst(first);

    var state = empty();
    for (var i = thread; i < params.workgroups; i += WORKGROUP) { state = merge(state, states[i]); }
    let encoding = result(merge_through_memory(state, thread, 1, WORKGROUP));
    if first == 0 { y_encoding = encoding; }

    for (var start = first; start < quad_count(); start += params.workgroups * BURST * WORKGROUP) {
        if start != first { found = load_burst(start); }
        for (var i = 0u; i < BURST; i++) {
            let four = decode_x(found[i]);
            let bytes = vec4i(
                quantize_i8(four.x, encoding), quantize_i8(four.y, encoding), quantize_i8(four.z, encoding), quantize_i8(four.w, encoding),
            );
            if start + i * WORKGROUP < quad_count() { y[start + i * WORKGROUP] = encode_i8(bytes); }
        }
    }
}
