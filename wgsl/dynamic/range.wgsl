// Finds the range of a tensor that is already stored.

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = workgroup_index(grid) * BURST * WORKGROUP + thread;
    for (var start = first; start < quad_count(); start += params.workgroups * BURST * WORKGROUP) {
        var found = load_burst(start);
        for (var i = 0u; i < BURST; i++) { measure(decode_x(found[i]), burst_quad(start, i) * 4 + LANE < vec4u(params.elements)); }
    }
    store_range(thread);
}
