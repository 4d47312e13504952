// One step of an RNN, a GRU or an LSTM, in both directions at once.
//
// A team of LANES invocations owns one hidden unit of one sequence. It multiplies the state by that unit's row of the
// recurrent weights in every gate, and its first member then updates the unit.

struct Params {
    // For each direction, its three activations: their kinds, and the bits of their two parameters.
    first_kinds: vec3u,
    first_alphas: vec3u,
    first_betas: vec3u,
    second_kinds: vec3u,
    second_alphas: vec3u,
    second_betas: vec3u,
    cell: u32,
    // Bit d is set if direction d runs backwards. There are two directions if this is 2.
    backwards: u32,
    step: u32,
    steps: u32,
    batch: u32,
    hidden: u32,
    clip: f32,
    // Always 0, which the compiler cannot know.
    zero: u32,
}

override CELL = GENERIC;
override HIDDEN = GENERIC;

// The values of `cell`, as in src/kernel/recurrent.rs.
const PLAIN = 0u;
const GRU_RESET_LAST = 1u;
// A GRU that resets its state ahead of the product takes two dispatches.
const GRU_GATES = 2u;
const GRU_CANDIDATE = 3u;
const LSTM = 4u;
const LSTM_COUPLED = 5u;

// [time][sequence][direction][gate][unit]: the products with the input weights, and the biases.
@group(0) @binding(0) var<storage, read> x: array<f32>;
// [direction][gate][unit][unit of the state]
@group(0) @binding(1) var<storage, read> weights: array<f32>;
// [direction][3][unit]: an LSTM's peepholes, or in the first place a GRU's recurrent bias of the candidate.
@group(0) @binding(2) var<storage, read> vectors: array<f32>;
@group(0) @binding(3) var<storage, read> lengths: array<i32>;
// [plane][direction][sequence][unit]. Plane 0 is the hidden state, and plane 1 an LSTM's cell. Between a GRU's two
// dispatches, plane 1 is its update gate and plane 2 the state times the reset gate.
@group(0) @binding(4) var<storage, read> state: array<f32>;
@group(0) @binding(5) var<storage, read_write> next_state: array<f32>;
// [time][direction][sequence][unit]
@group(0) @binding(6) var<storage, read_write> y: array<f32>;

const LANES = 32u;

alias State = vec4f;

fn merge(a: State, b: State) -> State { return a + b; }

// The kinds are in the order of `Activation` in src/op/recurrent.rs.
fn activation(direction: u32, which: u32, value: f32) -> f32 {
    let is_which = vec3u(LANE.xyz == vec3u(which));
    let kind = dot(select(params.first_kinds, params.second_kinds, direction == 1), is_which);
    let alpha = from_bits(dot(select(params.first_alphas, params.second_alphas, direction == 1), is_which));
    let beta = from_bits(dot(select(params.first_betas, params.second_betas, direction == 1), is_which));
    var result = value;
    switch kind {
        case 0u: { result = sigmoid(value); }
        case 1u: { result = alpha * hyperbolic_tangent(beta * value); }
        case 2u: { result = select(value, alpha * value, value < 0); }
        case 3u: { result = value / (1 + abs(value)); }
        case 4u: { result = max(value, 0) + log_one_plus(exp(-abs(value))); }
        case 5u: { result = alpha * value + beta; }
        case 6u: { result = saturate(alpha * value + beta); }
        case 7u: { result = select(0, value, value > alpha); }
        default: { result = select(value, alpha * (exp(value) - 1), value < 0); }
    }
    return select(result, value, is_nan(value));
}

fn gate(direction: u32, which: u32, sum: f32) -> f32 {
    return activation(direction, which, activate(vec4f(sum), -params.clip, params.clip).x);
}

// The unit's next values in the three planes. `before` holds those from `state`.
fn update(direction: u32, inputs: vec4f, products: vec4f, own: vec3f, before: vec2f) -> vec3f {
    let cell = known(CELL, params.cell);
    let sums = inputs + products;
    if cell == PLAIN { return vec3f(gate(direction, 0, sums.x), 0, 0); }
    if cell == GRU_CANDIDATE { return vec3f((1 - before.y) * gate(direction, 1, sums.z + own.x) + before.y * before.x, 0, 0); }
    if cell < LSTM {
        let kept = gate(direction, 0, sums.x);
        let reset = gate(direction, 0, sums.y);
        if cell == GRU_GATES { return vec3f(before.x, kept, reset * before.x); }
        return vec3f((1 - kept) * gate(direction, 1, inputs.z + reset * (products.z + own.x)) + kept * before.x, 0, 0);
    }
    // The gates are in the order input, output, forget, candidate.
    let input = gate(direction, 0, sums.x + own.x * before.y);
    let forget = select(gate(direction, 0, sums.z + own.z * before.y), 1 - input, cell == LSTM_COUPLED);
    let memory = forget * before.y + input * gate(direction, 1, sums.w);
    return vec3f(gate(direction, 0, sums.y + own.y * memory) * activation(direction, 2, memory), memory, 0);
}

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let cell = known(CELL, params.cell);
    let hidden = known(HIDDEN, params.hidden);
    let directions = max(params.backwards, 1);
    let plane = directions * params.batch * hidden;
    let team = workgroup * (WORKGROUP / LANES) + thread / LANES;
    let place = min(team, plane - 1);
    let unit = place % hidden;
    let sequence = place / hidden % params.batch;
    let direction = place / hidden / params.batch;
    let gates = select(select(3u, 4u, cell >= LSTM), 1u, cell == PLAIN);
    // The gates that a cell lacks repeat its last one.
    let rows = (direction * gates + min(LANE, vec4u(gates - 1))) * hidden + unit;
    let source = place - unit + select(0, 2 * plane, cell == GRU_CANDIDATE);

    var products = vec4f(0);
    for (var k = thread % LANES; k < hidden; k += LANES) {
        let at = rows * hidden + k;
        products += state[source + k] * vec4f(weights[at.x], weights[at.y], weights[at.z], weights[at.w]);
    }
    products = merge_team(products, thread, subgroup_size, 1, LANES);

    if team < plane && thread % LANES == 0 {
        let time = select(params.step, params.steps - 1 - params.step, ((params.backwards >> direction) & 1) == 1);
        let at = (time * params.batch + sequence) * directions * gates * hidden + rows;
        let own = (3 * direction + LANE.xyz) * hidden + unit;
        let before = vec2f(state[place], state[plane + place]);
        let inputs = vec4f(x[at.x], x[at.y], x[at.z], x[at.w]);
        let after = update(direction, inputs, products, vec3f(vectors[own.x], vectors[own.y], vectors[own.z]), before);
        // Beyond its length a sequence keeps its state, and gives zeros.
        let is_live = i32(time) < lengths[sequence];
        next_state[place] = select(before.x, after.x, is_live);
        next_state[plane + place] = select(before.y, after.y, is_live);
        next_state[2 * plane + place] = after.z;
        y[time * plane + place] = select(0, after.x, is_live);
    }
}
