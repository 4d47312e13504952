// Convolution without tiles, for groups too small to fill one: above all, depthwise.
//
// An invocation owns four output channels of RUN neighbouring pixels, and loads each weight once for all of
// them. Weights are [tap][input channel of the group][output quad]. A block is one group, and `block_outputs` counts its
// channels.
//
// Each kernel row waits for its own loads. So where there are too few outputs to hide that, a TEAM of invocations
// divides the rows.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weights: array<WQuad>;

// Neighbouring invocations belong to different teams, so that they read neighbouring channels.
const TEAMS = WORKGROUP / TEAM;
// [pixel of the run][invocation]
var<workgroup> exchange: array<Sums, select(1, RUN * WORKGROUP, TEAM > 1)>;

// For each of four output channels, input channel `member` of its group.
fn gather(tap: Tap, quad: u32, member: u32) -> XQuad {
    let g = gemm();
    // A tap in the padding loads pixel 0 and discards it. That avoids a branch, and lets the compiler share loads
    // between neighbouring output pixels.
    let first = select(0, tap.pixel, tap.inside) * g.in_pitch;
    var found: XQuad;
    if g.block_inputs == 1 && g.block_outputs == 1 {
        found = x[first + quad];
    } else {
        let channels = min(quad * 4 + LANE, vec4u(g.out_channels - 1)) / g.block_outputs * g.block_inputs + member;
        var four: Sums;
        for (var lane = 0u; lane < 4; lane++) {
            let value = lane_of(vec4f(decode_x(x[first + channels[lane] / 4])), channels[lane] % 4);
            four = select(four, Sums(vec4f(value)), is_lane(lane));
        }
        found = encode_x(four);
    }
    return select(repack_x(table.padding), found, tap.inside);
}

// An invocation's share of the problem.
struct Run {
    // Its first pixel's position in the output, and its image.
    position: vec3u,
    image: u32,
    quad: u32,
    zeros: vec4i,
}

var<private> sums: array<Sums, RUN>;

// Where the tap at `start + (column, 0, 0)` of the run's pixel `i` lies. Written as one offset from the first pixel, it is the
// same expression wherever two of those meet, so that the compiler loads each input once.
fn locate_in_run(run: Run, i: u32, start: vec3u, column: u32) -> Tap {
    let w = window();
    if bool(w.transposed) { return locate(anchor_at(run.position + vec3u(i, 0, 0), run.image), start + vec3u(column, 0, 0)); }
    let first = anchor_at(run.position, run.image);
    let offset = i * w.stride.x + column * w.dilation.x;
    return locate(Anchor(first.corner + vec3u(offset, 0, 0), first.pixel + offset), start);
}

// Adds the products of one tap of a kernel row, which starts at `first_tap`, for one input channel of the group.
fn add_tap(run: Run, first_tap: u32, column: u32, member: u32) {
    let start = unflatten(first_tap, window().kernel).xyz;
    let weight = weights[((first_tap + column) * gemm().block_inputs + member) * out_quads() + run.quad];
    for (var i = 0u; i < RUN; i++) {
        sums[i] += multiply_lanes(gather(locate_in_run(run, i, start, column), run.quad, member), weight, run.zeros);
    }
}

// A kernel row of `taps`. In a specialized pipeline a short one is written out, since NVIDIA's compiler does not unroll a loop
// with so large a body.
fn add_row(run: Run, first_tap: u32, taps: u32, member: u32) {
    if KERNEL_X <= 7 && gemm().splits == 1 && gemm().block_inputs == 1 && gemm().block_outputs == 1 {
        add_tap(run, first_tap, 0, member);
        if taps > 1 { add_tap(run, first_tap, 1, member); }
        if taps > 2 { add_tap(run, first_tap, 2, member); }
        if taps > 3 { add_tap(run, first_tap, 3, member); }
        if taps > 4 { add_tap(run, first_tap, 4, member); }
        if taps > 5 { add_tap(run, first_tap, 5, member); }
        if taps > 6 { add_tap(run, first_tap, 6, member); }
    } else {
        for (var column = 0u; column < taps; column++) { add_tap(run, first_tap, column, member); }
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = gemm();
    let w = window();
    let index = workgroup_index(grid) * TEAMS + select(thread, thread % TEAMS, TEAM > 1);
    let turn = select(0, thread / TEAMS, TEAM > 1);
    let quad = index % out_quads();
    let split = index / out_quads() % g.splits;
    let place = unflatten(index / out_quads() / g.splits, vec3u(div_ceil(w.out_size.x, RUN), w.out_size.yz));
    let position = vec3u(place.x * RUN, place.yz);
    let pixel = place.w * volume(w.out_size) + flatten(position, w.out_size);
    let busy = place.w * volume(w.out_size) < w.pixels;

    var channels: Channels;
    if busy {
        channels = channels_of(0, quad);
        let run = Run(position, place.w, quad, channels.weight_zero);
        let row_taps = select(1, w.kernel.x, g.splits == 1);
        let share = share_of(split, volume(w.kernel) / row_taps * g.block_inputs);
        for (var k = share.x + turn; k < share.y; k += TEAM) { add_row(run, k / g.block_inputs * row_taps, row_taps, k % g.block_inputs); }
        for (var i = 0u; i < RUN; i++) {
            if TEAM > 1 {
                exchange[i * WORKGROUP + thread] = sums[i];
            } else if position.x + i < w.out_size.x {
                store(sums[i], pixel + i, quad, split, channels);
            }
        }
    }
    if TEAM > 1 {
        workgroupBarrier();
        // The team's first RUN members each finish one pixel.
        if busy && turn < RUN && position.x + turn < w.out_size.x {
            var total = Sums(0);
            for (var other = 0u; other < TEAM; other++) { total += exchange[turn * WORKGROUP + other * TEAMS + thread % TEAMS]; }
            store(total, pixel + turn, quad, split, channels);
        }
    }
}
