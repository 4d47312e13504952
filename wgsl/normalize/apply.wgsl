// The second half of softmax or a norm, for rows that are strided or too long for a workgroup's registers.
// A reduction has left the state of each row. An invocation writes up to RUN quads.
//
// If ACROSS, a quad holds the same position of four adjacent rows, and an invocation handles RUN positions of those
// rows. Otherwise it writes one quad, whose elements may belong to any rows.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read> states: array<f32>;
@group(0) @binding(4) var<storage, read_write> y: array<XQuad>;

// The center and the factor of a row, from the `State` of `exponentials`, `moments` or `float_sum`.
fn statistics(row: u32) -> vec2f {
    var found: vec2f;
    switch kind() {
        case SOFTMAX, LOG_SOFTMAX { found = vec2f(states[2 * row], states[2 * row + 1] + f32(kind() == SOFTMAX)); }
        case LAYER_NORM { found = vec2f(states[4 * row + 1], states[4 * row + 2]); }
        default { found = vec2f(0, states[row]); }
    }
    return vec2f(found.x, row_factor(found.x, found.y));
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let columns = params.inner / 4;
    var quad = index;
    var place: vec4u;
    var rows: vec4u;
    var busy: bool;
    if bool(ACROSS) {
        let runs = div_ceil(params.length, RUN);
        let outer = index / columns / runs;
        place = vec4u(index / columns % runs * RUN);
        rows = outer * params.inner + index % columns * 4 + LANE;
        quad = (outer * params.length + place.x) * columns + index % columns;
        busy = outer < params.outer;
    } else {
        let elements = params.outer * params.length * params.inner;
        let element = min(index * 4 + LANE, vec4u(elements - 1));
        place = element / params.inner % params.length;
        rows = element / params.inner / params.length * params.inner + element % params.inner;
        busy = index < div_ceil(elements, 4);
    }

    if busy {
        let found = transpose(mat4x2f(statistics(rows.x), statistics(rows.y), statistics(rows.z), statistics(rows.w)));
        var held: array<XQuad, RUN>;
        for (var i = 0u; i < RUN; i++) {
            if place.x + i < params.length { held[i] = x[quad + i * columns]; }
        }
        for (var i = 0u; i < RUN; i++) {
            let at = place + i;
            if at.x < params.length {
                var four = normalized(shifted(decode_x(held[i]), found[0]), found[1]);
                if has_weight() { four *= vec4f(weight[at.x], weight[at.y], weight[at.z], weight[at.w]); }
                if has_bias() { four += vec4f(bias[at.x], bias[at.y], bias[at.z], bias[at.w]); }
                y[quad + i * columns] = encode_x(four);
            }
        }
    }
}
