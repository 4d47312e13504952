// Convolution without tiles, for groups too small to fill one: above all, depthwise.
//
// An invocation owns four output channels of RUN neighbouring pixels, and loads each weight once for all of
// them. Weights are [tap][input channel of the group][output quad].

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weights: array<WQuad>;

// For each of four output channels, input channel `member` of its group.
fn gather(tap: Tap, quad: u32, member: u32) -> XQuad {
    let g = geometry();
    // A tap in the padding loads pixel 0 and discards it. That avoids a branch, and lets the compiler share loads
    // between neighbouring output pixels.
    let first = select(0, tap.pixel, tap.inside) * g.in_pitch;
    var found: XQuad;
    if g.group_in == 1 && g.group_out == 1 {
        found = x[first + quad];
    } else {
        let channels = groups_of(quad) * g.group_in + member;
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
    let g = geometry();
    let w = g.window;
    let index = invocation_index(grid, thread);
    let quad = index % out_quads();
    let split = index / out_quads() % g.splits;
    let place = unflatten(index / out_quads() / g.splits, vec3u(div_ceil(w.out_size.x, RUN), w.out_size.yz));
    let position = vec3u(place.x * RUN, place.yz);
    let pixel = place.w * volume(w.out_size) + flatten(position, w.out_size);

    if place.w * volume(w.out_size) < w.pixels {
        let channels = channels_of(0, quad);
        // The inner loop covers a row of the kernel. Unrolled, it loads each input once for all the pixels that need it.
        let row_taps = select(1, w.kernel.x, g.splits == 1);
        let share = share_of(split, volume(w.kernel) / row_taps * g.group_in);
        var sums: array<Sums, RUN>;
        for (var k = share.x; k < share.y; k++) {
            let member = k % g.group_in;
            let first_tap = k / g.group_in * row_taps;
            let start = unflatten(first_tap, w.kernel).xyz;
            for (var tap = 0u; tap < row_taps; tap++) {
                let weight = weights[((first_tap + tap) * g.group_in + member) * out_quads() + quad];
                for (var i = 0u; i < RUN; i++) {
                    let found = locate(anchor_at(position + vec3u(i, 0, 0), place.w), start + vec3u(tap, 0, 0));
                    sums[i] += multiply_lanes(gather(found, quad, member), weight, channels.weight_zero);
                }
            }
        }
        for (var i = 0u; i < RUN; i++) {
            if position.x + i < w.out_size.x { store(sums[i], pixel + i, quad, split, channels); }
        }
    }
}
