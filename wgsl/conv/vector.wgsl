// Convolution with very few output pixels, as matrix-vector products. Its speed is bound by reading the weights.
//
// A team of LANES invocations owns four output channels of one pixel. Its members stride along the sum, so
// that they read neighbouring chunks, and then merge. The hooks are those of tiled.wgsl.

alias State = Sums;

fn merge(a: State, b: State) -> State { return a + b; }

const TEAMS = WORKGROUP / LANES;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = geometry();
    let team = workgroup_index(grid) * TEAMS + thread / LANES;
    let quad = team % out_quads();
    let split = team / out_quads() % g.splits;
    let busy = team / out_quads() / g.splits < g.window.pixels;
    let pixel = select(0, team / out_quads() / g.splits, busy);

    let depth = row_chunks() * g.window.kernel.y * g.window.kernel.z;
    let share = share_of(split, depth);
    let channels = min(quad * 4 + LANE, vec4u(g.out_channels - 1));
    let rows = (matrix_of(pixel) * g.out_channels + channels) * depth;
    let anchor = anchor_of(pixel);

    var sums = Sums(0);
    for (var k = share.x + thread % LANES; k < share.y; k += LANES) {
        let inputs = load_input(anchor, quad / g.block_quads, k);
        sums = Sums(
            accumulate(inputs, load_weights(channels.x, rows.x + k), sums.x),
            accumulate(inputs, load_weights(channels.y, rows.y + k), sums.y),
            accumulate(inputs, load_weights(channels.z, rows.z + k), sums.z),
            accumulate(inputs, load_weights(channels.w, rows.w + k), sums.w),
        );
    }
    sums = merge_through_memory(sums, thread, 1, LANES);
    if busy && thread % LANES == 0 { store(sums, pixel, quad, split, channels_of(matrix_of(pixel), quad)); }
}
