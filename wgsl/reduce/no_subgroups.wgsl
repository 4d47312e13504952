// The entry point and `merge_team` for devices without subgroup operations. The kernel defines `run`.

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    run(workgroup_index(grid), thread, 1);
}

fn merge_team(own: State, thread: u32, subgroup_size: u32, stride: u32, lanes: u32) -> State {
    return merge_through_memory(own, thread, stride, lanes);
}
