// Finds the range of a tensor that is already stored.

// Loads that are issued together, so that their latencies overlap.
const BURST = 4u;

// The quad that an invocation takes in each of the loads from `start` on. One past the end repeats the last.
fn burst_quad(start: u32, i: u32) -> u32 { return min(start + i * WORKGROUP, quad_count() - 1); }

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = workgroup_index(grid) * BURST * WORKGROUP + thread;
    for (var start = first; start < quad_count(); start += params.workgroups * BURST * WORKGROUP) {
        var found: array<XQuad, BURST>;
        for (var i = 0u; i < BURST; i++) { found[i] = x[burst_quad(start, i)]; }
        for (var i = 0u; i < BURST; i++) { measure(decode_x(found[i]), burst_quad(start, i) * 4 + LANE < vec4u(params.elements)); }
    }
    store_range(thread);
}
