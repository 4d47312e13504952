// The entry point and `merge_team` for devices with subgroups. They may have any size, but must be full: every lane
// is active. The kernel defines `run`.

@compute @workgroup_size(WORKGROUP)
fn main(
    grid: Grid,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) subgroup_size: u32,
) {
    // Invocations are numbered by their subgroup, which `local_invocation_index` need not follow.
    run(workgroup_index(grid), subgroup * subgroup_size + lane, subgroup_size);
}

// Merges by shuffles within a subgroup, and then through workgroup memory across subgroups.
fn merge_team(own: State, thread: u32, subgroup_size: u32, stride: u32, lanes: u32) -> State {
    var state = own;
    var step = stride;
    for (; step < min(stride * lanes, subgroup_size); step *= 2) {
        state = merge(state, subgroupShuffleXor(state, step));
    }
    return merge_through_memory(state, thread, step, stride * lanes / step);
}
