// One pass of a reduction: [outer][length][columns] becomes [outer][splits][columns].
//
// The input is counted in units of WIDTH elements. A unit lies ALONG the reduced axis when that is the
// innermost, and else across WIDTH columns. A team of `lanes` invocations owns one unit of the output: its
// members stride over one split of the axis, and then merge what they found. The order is fixed, so results
// repeat bit for bit.
//
// Three more files complete the kernel. A source (from_*.wgsl) defines `load`, and a sink (to_*.wgsl) defines
// `store`. An operator defines `State` and its identity `empty`, `lift` from an element, `merge`, `moved`, which adds
// an offset to a state's index, and `result`.

struct Params {
    teams: u32,
    length: u32,
    columns: u32,
    splits: u32,
    // Units of the axis in one split.
    span: u32,
    lanes: u32,
    // The distance between a team's members: 1 for rows, more where neighbours should read neighbouring columns.
    stride: u32,
    // What one element along this axis adds to the index that argmin and argmax report.
    index_step: u32,
    // The number of elements that are reduced into each final result.
    count: u32,
    // Subtracted from `count` in a variance's divisor: 1 for Bessel's correction.
    correction: f32,
    reduction: u32,
}

override LANES = GENERIC;
override STRIDE = GENERIC;
override REDUCTION = GENERIC;

// As `Reduction` in src/op/reduce.rs.
const SUM = 0u;
const MEAN = 1u;
const PRODUCT = 2u;
const MIN = 3u;
const MAX = 4u;
const ARG_MIN = 5u;
const ARG_MAX = 6u;
const VARIANCE = 7u;
const STD_DEV = 8u;
const L1_NORM = 9u;
const L2_NORM = 10u;
const LOG_SUM_EXP = 11u;

fn reduction() -> u32 { return known(REDUCTION, params.reduction); }

@group(0) @binding(1) var<storage, read> encoding: Encoding;

// An integer less its zero point, and the real that an element stands for.
fn centered(value: XValue) -> i32 { return i32(value) - encoding.zero; }
fn real(value: XValue) -> f32 {
    if X_TYPE == F32 || X_TYPE == F16 { return f32(value); }
    return f32(centered(value)) * encoding.scale;
}

const OUT_WIDTH = select(WIDTH, 1u, bool(ALONG));
const BURST = WIDTH;

alias Unit = array<State, WIDTH>;

fn absorb(states: ptr<function, Unit>, unit: Unit, position: u32) {
    var found = unit;
    for (var i = 0u; i < WIDTH; i++) {
        let element = select(position, position * WIDTH + i, bool(ALONG));
        states[i] = merge(states[i], moved(found[i], element * params.index_step));
    }
}

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let lanes = known(LANES, params.lanes);
    let stride = known(STRIDE, params.stride);
    let lane = thread / stride % lanes;
    let team = workgroup * (WORKGROUP / lanes) + thread / (stride * lanes) * stride + thread % stride;
    let busy = team < params.teams;

    let column = team % params.columns;
    let split = team / params.columns % params.splits;
    let outer = team / params.columns / params.splits;
    let first_unit = outer * params.length * params.columns + column;
    let end = select(0, min((split + 1) * params.span, params.length), busy);

    var states: Unit;
    for (var i = 0u; i < WIDTH; i++) { states[i] = empty(); }
    var position = split * params.span + lane;
    // Issue BURST loads before using any, so that memory latency overlaps with the arithmetic.
    for (; position + (BURST - 1) * lanes < end; position += BURST * lanes) {
        var found: array<Unit, BURST>;
        for (var i = 0u; i < BURST; i++) { found[i] = load(first_unit + (position + i * lanes) * params.columns); }
        for (var i = 0u; i < BURST; i++) { absorb(&states, found[i], position + i * lanes); }
    }
    for (; BURST > 1 && position < end; position += lanes) {
        absorb(&states, load(first_unit + position * params.columns), position);
    }
    for (var i = OUT_WIDTH; i < WIDTH; i++) { states[0] = merge(states[0], states[i]); }

    for (var i = 0u; i < OUT_WIDTH; i++) {
        let state = merge_team(states[0], thread, subgroup_size, stride, lanes);
        // Shift the array instead of indexing it by `i`. The compiler might not unroll the outer loop, and a run-time
        // index would move `states` out of registers.
        for (var next = 1u; next < OUT_WIDTH; next++) { states[next - 1] = states[next]; }
        if busy && lane == 0 { store(team * OUT_WIDTH + i, state); }
    }
}
