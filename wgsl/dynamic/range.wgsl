// The first dispatch of a dynamic quantization: the range of each workgroup's share of the tensor.

@group(0) @binding(1) var<storage, read_write> states: array<State>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let workgroup = workgroup_index(grid);
    var state = empty();
    for (var start = workgroup * BURST * WORKGROUP + thread; start < quad_count(); start += params.workgroups * BURST * WORKGROUP) {
        var found = load_burst(start);
        for (var i = 0u; i < BURST; i++) {
            // Zero is part of every range, so it can stand in for the junk past the last element.
            let four = select(vec4f(0), decode_x(found[i]), burst_quad(start, i) * 4 + LANE < vec4u(params.elements));
            state = merge(state, merge(merge(lift(four.x), lift(four.y)), merge(lift(four.z), lift(four.w))));
        }
    }
    state = merge_through_memory(state, thread, 1, WORKGROUP);
    if thread == 0 { states[workgroup] = state; }
}
