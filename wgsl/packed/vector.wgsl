// A packed matrix times a few rows, as in decoding. Its speed is bound by reading the weights.
//
// A team of `lanes` invocations owns four slots of one input row. Its members stride along the row unit by unit, and
// then merge. For an RMS norm each team also sums the squares of the input, and scales its results last.
//
// Neighbouring lanes read inputs that lie 64 bytes apart, which costs the cache more than all the weights do. So where a
// workgroup has many teams, it stages the inputs in workgroup memory, in an order that they can read side by side.

@group(0) @binding(0) var<storage, read> x: array<vec4f>;
@group(0) @binding(3) var<storage, read> norm_weight: array<vec4f>;

const STAGED_UNITS = 128u;
const MOST_STAGING_LANES = 64u;
// [quad of the unit][unit]: the inputs times the norm's weight. The padding avoids bank conflicts.
const PLANE = STAGED_UNITS + 2;
var<workgroup> staged: array<vec4f, 4 * PLANE>;
// [unit][quad]: the sums of their squares before that.
var<workgroup> staged_squares: array<f32, 4 * STAGED_UNITS>;

alias State = vec4f;

fn merge(a: State, b: State) -> State { return a + b; }

fn dot16(a: mat4x4f, b: mat4x4f) -> f32 { return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]) + dot(a[3], b[3]); }

// `total` is the sum of the inputs, which an offset multiplies.
fn multiply(unit: Unit, inputs: mat4x4f, total: f32) -> f32 {
    let s = scale_of(unit);
    let product = dot16(centered(unit, s.zero), inputs) * s.scale;
    return select(product, product + s.offset * total, SCALES == HALF_PAIR);
}

// A quad of the input times the norm's weight, and the sum of its squares.
struct Quad {
    weighted: vec4f,
    squares: f32,
}

fn load_quad(row: u32, quad: u32) -> Quad {
    let four = x[4 * row * row_units() + quad];
    if has_flag(HAS_NORM_WEIGHT) { return Quad(four * norm_weight[quad], dot(four, four)); }
    return Quad(four, dot(four, four));
}

fn stage(row: u32, first_unit: u32, thread: u32) {
    for (var quad = thread; quad < 4 * min(STAGED_UNITS, row_units() - first_unit); quad += WORKGROUP) {
        let loaded = load_quad(row, 4 * first_unit + quad);
        staged[quad % 4 * PLANE + quad / 4] = loaded.weighted;
        if has_flag(NORMALIZES) { staged_squares[quad] = loaded.squares; }
    }
}

fn input_quad(row: u32, unit: u32, quad: u32, is_staged: bool) -> Quad {
    let own = unit % STAGED_UNITS;
    if is_staged { return Quad(staged[quad * PLANE + own], staged_squares[4 * own + quad]); }
    return load_quad(row, 4 * unit + quad);
}

// A unit past the end loads the last one again.
fn load_slots(slot: u32, unit: u32) -> array<Unit, 4> {
    let own = min(unit, row_units() - 1);
    return array(
        load_unit(weight_row(slot), own), load_unit(weight_row(slot + 1), own),
        load_unit(weight_row(slot + 2), own), load_unit(weight_row(slot + 3), own),
    );
}

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let lanes = known(LANES, params.lanes);
    let lane = thread % lanes;
    // The workgroups that read the same weights are neighbours, so that they share the cache.
    let row = workgroup % params.count;
    let slot = (workgroup / params.count * (WORKGROUP / lanes) + thread / lanes) * 4;
    // The first two lanes each store a pair. They load its addends now, along with the weights.
    let pair = slot / 2 + lane % 2;
    let addends = load_addends(row, pair);
    let is_staged = lanes <= MOST_STAGING_LANES;
    let stretch = select(row_units(), STAGED_UNITS, is_staged);

    var sums = vec4f(0);
    var squares = 0.0;
    var next = load_slots(slot, lane);
    for (var first = 0u; first < row_units(); first += stretch) {
        if is_staged {
            if first > 0 { workgroupBarrier(); }
            stage(row, first, thread);
            workgroupBarrier();
        }
        for (var unit = first + lane; unit < min(first + stretch, row_units()); unit += lanes) {
            let w = next;
            if unit + lanes < row_units() { next = load_slots(slot, unit + lanes); }
            let a = input_quad(row, unit, 0, is_staged);
            let b = input_quad(row, unit, 1, is_staged);
            let c = input_quad(row, unit, 2, is_staged);
            let d = input_quad(row, unit, 3, is_staged);
            let inputs = mat4x4f(a.weighted, b.weighted, c.weighted, d.weighted);
            if has_flag(NORMALIZES) { squares += a.squares + b.squares + c.squares + d.squares; }
            let total = dot(inputs[0] + inputs[1] + inputs[2] + inputs[3], vec4f(1));
            sums += vec4f(
                multiply(w[0], inputs, total), multiply(w[1], inputs, total), multiply(w[2], inputs, total), multiply(w[3], inputs, total),
            );
        }
    }

    // Once two neighbours have merged, each goes on with one pair. That leaves room in a `State` for the squares.
    sums = merge_team(sums, thread, subgroup_size, 1, 2);
    if has_flag(NORMALIZES) { squares = merge_team(vec4f(squares), thread, subgroup_size, 1, 2).x; }
    var merged = merge_team(vec4f(select(sums.xy, sums.zw, lane % 2 == 1), squares, 0), thread, subgroup_size, 2, lanes / 2);
    if has_flag(NORMALIZES) { merged *= inverseSqrt(merged.z / f32(known(COLUMNS, params.columns)) + params.epsilon); }
    if lane < 2 { store_pair(merged.xy, addends, row, pair); }
}
