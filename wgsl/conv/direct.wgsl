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

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = gemm();
    let w = window();
    let index = workgroup_index(grid) * TEAMS + thread % TEAMS;
    let turn = select(0, thread / TEAMS, TEAM > 1);
    let quad = index % out_quads();
    let split = index / out_quads() % g.splits;
    let place = unflatten(index / out_quads() / g.splits, vec3u(div_ceil(w.out_size.x, RUN), w.out_size.yz));
    let position = vec3u(place.x * RUN, place.yz);
    let pixel = place.w * volume(w.out_size) + flatten(position, w.out_size);
    let busy = place.w * volume(w.out_size) < w.pixels;
    let channels = channels_of(0, quad);

    var sums: array<Sums, RUN>;
    if busy {
        // The inner loop covers a row of the kernel. Unrolled, it loads each input once for all the pixels that need it.
        let row_taps = select(1, w.kernel.x, g.splits == 1);
        let share = share_of(split, volume(w.kernel) / row_taps * g.block_inputs);
        for (var k = share.x + turn; k < share.y; k += TEAM) {
            let member = k % g.block_inputs;
            let first_tap = k / g.block_inputs * row_taps;
            let start = unflatten(first_tap, w.kernel).xyz;
            for (var tap = 0u; tap < row_taps; tap++) {
                let weight = weights[((first_tap + tap) * g.block_inputs + member) * out_quads() + quad];
                for (var i = 0u; i < RUN; i++) {
                    let found = locate(anchor_at(position + vec3u(i, 0, 0), place.w), start + vec3u(tap, 0, 0));
                    sums[i] += multiply_lanes(gather(found, quad, member), weight, channels.weight_zero);
                }
            }
        }
    }

    if TEAM == 1 {
        for (var i = 0u; i < RUN; i++) {
            if busy && position.x + i < w.out_size.x { store(sums[i], pixel + i, quad, split, channels); }
        }
    } else {
        for (var i = 0u; i < RUN; i++) { exchange[i * WORKGROUP + thread] = sums[i]; }
        workgroupBarrier();
        // The team's first RUN members each finish one pixel.
        if busy && turn < RUN && position.x + turn < w.out_size.x {
            var total = Sums(0);
            for (var other = 0u; other < TEAM; other++) { total += exchange[turn * WORKGROUP + other * TEAMS + thread % TEAMS]; }
            store(total, pixel + turn, quad, split, channels);
        }
    }
}
