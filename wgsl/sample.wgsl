// Draws one position from the softmax of each row. A workgroup owns a row, and an invocation a stretch of it.
//
// If `top_p` is under 1 the row is sorted, and the draw is among its first positions whose probabilities reach that sum.

struct Params {
    rows: u32,
    length: u32,
    // The inverse of the temperature.
    sharpness: f32,
    top_p: f32,
    seed_low: u32,
    seed_high: u32,
    // Whether `labels` holds the result for each position.
    labelled: u32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> labels: array<u32>;
@group(0) @binding(2) var<storage, read> counter: array<u32>;
@group(0) @binding(3) var<storage, read_write> y: array<u32>;

alias State = f32;

fn merge(a: State, b: State) -> State { return max(a, b); }

// The sum of the weights in each invocation's stretch.
var<workgroup> masses: array<f32, WORKGROUP>;

// One round of a multiply-xorshift hash, in which every input bit affects every output bit.
fn scramble(bits: u32) -> u32 {
    let first = (bits ^ (bits >> 16)) * 0x7feb352d;
    let second = (first ^ (first >> 15)) * 0x846ca68b;
    return second ^ (second >> 16);
}

// From 0 up to 1.
fn uniform_number(row: u32) -> f32 {
    let seed = scramble(scramble(params.seed_low + 0x9e3779b9) ^ params.seed_high);
    return f32(scramble(scramble(seed ^ counter[0]) + row) >> 8) * 0x1p-24;
}

fn stretch(thread: u32) -> vec2u { return min(vec2u(thread, thread + 1) * div_ceil(params.length, WORKGROUP), vec2u(params.length)); }

fn logit(row: u32, position: u32) -> f32 {
    let value = x[row * params.length + position];
    return select(value, -infinity(), is_nan(value));
}

// An infinite highest logit gets all of the weight.
fn weight(row: u32, position: u32, highest: f32) -> f32 {
    let value = logit(row, position);
    return select(exp((value - highest) * params.sharpness), 1.0, value == highest);
}

// The first position at which the running sum of the weights exceeds `goal`, and that sum. If rounding keeps it under
// the goal, the last position that has weight.
struct Found {
    position: u32,
    mass: f32,
}

fn find(row: u32, highest: f32, goal: f32) -> Found {
    var owner = Found(0, 0);
    var mass = 0.0;
    for (var thread = 0u; thread < WORKGROUP; thread++) {
        if mass <= goal && masses[thread] > 0 { owner = Found(thread, mass); }
        mass += masses[thread];
    }
    let range = stretch(owner.position);
    var found = Found(range.x, owner.mass);
    for (var position = range.x; position < range.y && found.mass <= goal; position++) {
        let own = weight(row, position, highest);
        if own > 0 { found = Found(position, found.mass + own); }
    }
    return found;
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = min(workgroup_index(grid), params.rows - 1);
    var highest = -infinity();
    for (var position = thread; position < params.length; position += WORKGROUP) { highest = max(highest, logit(row, position)); }
    highest = merge_through_memory(highest, thread, 1, WORKGROUP);

    let range = stretch(thread);
    var mass = 0.0;
    for (var position = range.x; position < range.y; position++) { mass += weight(row, position, highest); }
    masses[thread] = mass;
    workgroupBarrier();

    if thread == 0 && workgroup_index(grid) < params.rows {
        var total = 0.0;
        for (var other = 0u; other < WORKGROUP; other++) { total += masses[other]; }
        var kept = Found(params.length - 1, total);
        // The goal is just under the sum that must be reached, since `find` looks for one that exceeds it.
        if params.top_p < 1 { kept = find(row, highest, total * params.top_p * (1 - 0x1p-22)); }
        let position = min(find(row, highest, uniform_number(row) * kept.mass).position, kept.position);
        y[row] = position;
        if bool(params.labelled) { y[row] = labels[row * params.length + position]; }
    }
}
