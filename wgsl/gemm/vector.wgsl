// Very few rows, as matrix-vector products. Their speed is bound by reading the weights.
//
// A team of LANES invocations owns four channels of one row. Its members stride along the sum, so that they read
// neighbouring chunks, and then merge. The loads and the arithmetic are those of tiled.wgsl.

alias State = Sums;

fn merge(a: State, b: State) -> State { return a + b; }

const TEAMS = WORKGROUP / LANES;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = gemm();
    let team = workgroup_index(grid) * TEAMS + thread / LANES;
    let quad = team % out_quads();
    let split = team / out_quads() % g.splits;
    let busy = team / out_quads() / g.splits < row_count();
    let row = select(0, team / out_quads() / g.splits, busy);

    let share = share_of(split, depth_chunks());
    let channels = min(quad * 4 + LANE, vec4u(g.out_channels - 1));
    let start = weights_start(matrix_of(row));
    let anchor = anchor_of_row(row);

    var sums = Sums(0);
    var row_sum = XValue(0);
    for (var k = share.x + thread % LANES; k < share.y; k += LANES) {
        let inputs = load_input(anchor, quad / g.block_outputs, k);
        sums = Sums(
            accumulate(inputs, load_weights(start, channels.x, k), sums.x),
            accumulate(inputs, load_weights(start, channels.y, k), sums.y),
            accumulate(inputs, load_weights(start, channels.z, k), sums.z),
            accumulate(inputs, load_weights(start, channels.w, k), sums.w),
        );
        if bool(ASYMMETRIC) { row_sum = accumulate(inputs, ONES, row_sum); }
    }
    if bool(ASYMMETRIC) { sums -= Sums(table.quads[quad].weight_zero) * row_sum; }
    sums = merge_through_memory(sums, thread, 1, LANES);
    if busy && thread % LANES == 0 { store(sums, row, quad, split, channels_of(matrix_of(row), quad)); }
}
