// Attention of f32 over at most MOST_KEYS keys of at most MOST_QUADS quads, as in a short sentence. The keys are never
// a cache.
//
// Latency bounds such a dispatch, so all of Q, K and V are requested at once, and the softmax is not online. The
// invocations form a grid of TILE_Q rows by COLUMNS columns. A row owns one query. A column owns every 16th key while
// scores are computed, and one quad of the output while values are summed.
//
// Scores are compensated sums. A trained model's scores can exceed 50, and each rounding of such a sum may move a weight
// by 2e-6 of itself, which is far more than the error of a layer's other operations.

const TILE_Q = 8u;
const COLUMNS = 16u;
const THREADS = TILE_Q * COLUMNS;
const MOST_KEYS = 32u;
const MOST_QUADS = COLUMNS;
// The rows of K, and of V, that an invocation loads a quad of.
const LOADS = MOST_KEYS / TILE_Q;
const OWN_KEYS = MOST_KEYS / COLUMNS;

// Every row has one entry of padding against bank conflicts.
const PITCH = MOST_QUADS + 1;
const SCORE_PITCH = MOST_KEYS + 1;
var<workgroup> scaled_queries: array<vec4f, TILE_Q * PITCH>;
// K, and then V in its place.
var<workgroup> rows: array<vec4f, MOST_KEYS * PITCH>;
var<workgroup> scores: array<vec2f, TILE_Q * SCORE_PITCH>;
var<workgroup> weights: array<f32, TILE_Q * SCORE_PITCH>;

// In each lane, a sum and the error that rounding has left in it. They add up to the true sum.
struct Compensated {
    sum: vec4f,
    error: vec4f,
}

// A compiler that regrouped additions across this call would cancel every error to zero. It cannot see that the XOR does nothing.
fn opaque(four: vec4f) -> vec4f { return bitcast<vec4f>(bitcast<vec4u>(four) ^ vec4u(params.zero)); }

// Dekker's Fast2Sum. Where the term outweighs the sum, the error that it finds may be off by a rounding of the term.
fn add_compensated(before: Compensated, term: vec4f) -> Compensated {
    let sum = opaque(before.sum + term);
    return Compensated(sum, before.error + (opaque(before.sum - sum) + term));
}

fn merge(a: Compensated, b: Compensated) -> Compensated {
    let swaps = abs(a.sum) < abs(b.sum);
    return add_compensated(Compensated(select(a.sum, b.sum, swaps), a.error + b.error), select(b.sum, a.sum, swaps));
}

// The score of the query in `row` for a key, and its rounding error. `bias` is the mask's term.
fn score_of(row: u32, key: u32, bias: f32) -> vec2f {
    var lanes = Compensated();
    for (var quad = 0u; quad < known(KEY_QUADS, params.key_quads); quad++) {
        lanes = add_compensated(lanes, scaled_queries[row * PITCH + quad] * rows[key * PITCH + quad]);
    }
    lanes = merge(lanes, Compensated(lanes.sum.zwxy, lanes.error.zwxy));
    lanes = merge(lanes, Compensated(lanes.sum.yxwz, lanes.error.yxwz));
    // A huge bias absorbs the score here, as it does in plain f32.
    lanes = add_compensated(lanes, vec4f(bias));
    // Where terms have cancelled, the error may be much of the score, so the sum absorbs what it can. The error of an
    // infinite sum is NaN.
    let error = select(0, lanes.error.x, is_finite(lanes.error.x));
    lanes = add_compensated(Compensated(lanes.sum, vec4f(0)), vec4f(error));
    // The error of a huge score could overflow its weight.
    return vec2f(lanes.sum.x, select(0, lanes.error.x, magnitude_bits(lanes.error.x) < magnitude_bits(1.0)));
}

fn weight_of(score: vec2f, highest: vec2f) -> f32 {
    let difference = score - highest;
    return select(exp(difference.x + difference.y), 0, are_minus_infinity(score.xxxx).x);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let work = find_work(workgroup_index(grid));
    let row = thread / COLUMNS;
    let column = thread % COLUMNS;
    let value_quads = known(VALUE_QUADS, params.value_quads);

    // Batches, positions and features past the end repeat the last ones.
    let batch = min(work.batch, params.batches - 1);
    let query = min(work.first_query + row, params.queries - 1);
    let key_quad = min(column, known(KEY_QUADS, params.key_quads) - 1);
    let k_start = head_start(params.k_strides, batch, work.head / params.group) + key_quad;
    let v_start = head_start(params.v_strides, batch, work.head / params.group) + min(column, value_quads - 1);
    let own_q = q[head_start(params.q_strides, batch, work.head) + query * params.q_strides.z + key_quad];
    var own_k: array<vec4f, LOADS>;
    var own_v: array<vec4f, LOADS>;
    for (var i = 0u; i < LOADS; i++) {
        let key = min(i * TILE_Q + row, params.keys - 1);
        own_k[i] = k[k_start + key * params.k_strides.z];
        own_v[i] = v[v_start + key * params.v_strides.z];
    }
    var biases: array<f32, OWN_KEYS>;
    if mask_form() != 0 && work.keys > 0 {
        let start = mask_start(work) + query * params.mask_strides.z;
        for (var i = 0u; i < OWN_KEYS; i++) {
            biases[i] = mask_at(start + min(i * COLUMNS + column, params.keys - 1) * params.mask_strides.w);
        }
    }
    scaled_queries[row * PITCH + column] = own_q * params.scale;
    for (var i = 0u; i < LOADS; i++) { rows[(i * TILE_Q + row) * PITCH + column] = own_k[i]; }
    workgroupBarrier();

    // A key that a query does not see scores -infinity.
    let last_key = min(i32(query) + params.lookahead, i32(work.keys) - 1);
    var own_scores: array<vec2f, OWN_KEYS>;
    for (var i = 0u; i < OWN_KEYS; i++) {
        let key = i * COLUMNS + column;
        own_scores[i] = vec2f(-infinity(), 0);
        if i32(key) <= last_key { own_scores[i] = score_of(row, key, biases[i]); }
        scores[row * SCORE_PITCH + key] = own_scores[i];
    }
    // Past this barrier no invocation reads K any more, so V can take its place.
    workgroupBarrier();

    for (var i = 0u; i < LOADS; i++) {
        // A weight of 0 would not cancel an infinite value.
        rows[(i * TILE_Q + row) * PITCH + column] = select(vec4f(0), own_v[i], i * TILE_Q + row < params.keys);
    }
    var highest = vec2f(-infinity(), 0);
    for (var first = 0u; first < work.keys; first += COLUMNS) {
        for (var i = 0u; i < COLUMNS; i++) {
            let score = scores[row * SCORE_PITCH + first + i];
            highest = select(highest, score, score.x > highest.x);
        }
    }
    for (var i = 0u; i < OWN_KEYS; i++) { weights[row * SCORE_PITCH + i * COLUMNS + column] = weight_of(own_scores[i], highest); }
    workgroupBarrier();

    var sums = vec4f(0);
    var total = 0.0;
    for (var first = 0u; first < work.keys; first += COLUMNS) {
        for (var i = 0u; i < COLUMNS; i++) {
            let weight = weights[row * SCORE_PITCH + first + i];
            sums += weight * rows[(first + i) * PITCH + column];
            total += weight;
        }
    }
    if work.batch < params.batches && work.first_query + row < params.queries && column < value_quads {
        let results = finished(sums, total);
        y[((batch * params.queries + query) * params.heads + work.head) * value_quads + column] = results;
        measure(results, vec4(true));
    }
    store_range(thread);
}
