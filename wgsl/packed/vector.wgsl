// A packed matrix times a few rows, as in decoding. Its speed is bound by reading the weights.
//
// A team of `lanes` invocations owns four slots of one input row. Its members stride along the row unit by unit, and
// then merge. For an RMS norm each team also sums the squares of the input, and scales its results last.

@group(0) @binding(0) var<storage, read> x: array<vec4f>;
@group(0) @binding(3) var<storage, read> norm_weight: array<vec4f>;

alias State = vec4f;

fn merge(a: State, b: State) -> State { return a + b; }

fn dot16(a: mat4x4f, b: mat4x4f) -> f32 { return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]) + dot(a[3], b[3]); }

// `total` is the sum of the inputs, which an offset multiplies.
fn multiply(unit: Unit, inputs: mat4x4f, total: f32) -> f32 {
    let s = scale_of(unit);
    let product = dot16(unpack_codes(unit.codes, s.zero), inputs) * s.scale;
    return select(product, product + s.offset * total, SCALES == HALF_PAIR);
}

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let lanes = known(LANES, params.lanes);
    let lane = thread % lanes;
    let team = workgroup * (WORKGROUP / lanes) + thread / lanes;
    // The teams that read the same weights are neighbours, so that they share the cache.
    let row = team % params.count;
    let slot = team / params.count * 4;
    // The first two lanes each store a pair. They load its addends now, along with the weights.
    let pair = slot / 2 + lane % 2;
    let addends = load_addends(row, pair);

    var sums = vec4f(0);
    var squares = 0.0;
    for (var unit = lane; unit < row_units(); unit += lanes) {
        let w0 = load_unit(weight_row(slot), unit);
        let w1 = load_unit(weight_row(slot + 1), unit);
        let w2 = load_unit(weight_row(slot + 2), unit);
        let w3 = load_unit(weight_row(slot + 3), unit);
        let at = (row * row_units() + unit) * 4;
        var inputs = mat4x4f(x[at], x[at + 1], x[at + 2], x[at + 3]);
        if has_flag(NORMALIZES) { squares += dot16(inputs, inputs); }
        if has_flag(HAS_NORM_WEIGHT) {
            inputs = mat4x4f(
                inputs[0] * norm_weight[4 * unit], inputs[1] * norm_weight[4 * unit + 1],
                inputs[2] * norm_weight[4 * unit + 2], inputs[3] * norm_weight[4 * unit + 3],
            );
        }
        let total = dot(inputs[0] + inputs[1] + inputs[2] + inputs[3], vec4f(1));
        sums += vec4f(multiply(w0, inputs, total), multiply(w1, inputs, total), multiply(w2, inputs, total), multiply(w3, inputs, total));
    }

    sums = merge_team(sums, thread, subgroup_size, 1, lanes);
    if has_flag(NORMALIZES) {
        squares = merge_team(vec4f(squares), thread, subgroup_size, 1, lanes).x;
        sums *= inverseSqrt(squares / f32(known(COLUMNS, params.columns)) + params.epsilon);
    }
    if lane < 2 { store_pair(select(sums.xy, sums.zw, lane == 1), addends, row, pair); }
}
