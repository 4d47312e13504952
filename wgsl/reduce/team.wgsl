// Merges the states of a team of invocations through workgroup memory. The kernel defines `State` and `merge`.
//
// A team is `lanes` invocations, `stride` apart; both are powers of two. Every invocation of the workgroup
// must call these functions together, with the same sizes. Each gets the result of its own team.

var<workgroup> exchange: array<State, WORKGROUP>;

fn merge_through_memory(own: State, thread: u32, stride: u32, lanes: u32) -> State {
    var state = own;
    // Each round merges up to eight states, since a barrier costs more than a few reads.
    for (var step = stride; step < stride * lanes; step *= 8) {
        let members = min(stride * lanes / step, 8);
        let first = thread & ~((members - 1) * step);
        exchange[thread] = state;
        workgroupBarrier();
        state = exchange[first];
        for (var member = 1u; member < members; member++) {
            state = merge(state, exchange[first + member * step]);
        }
        // All invocations must finish reading before the next round writes.
        workgroupBarrier();
    }
    return state;
}
