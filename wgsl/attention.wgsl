// softmax(scale * Q K^T + mask) V in one pass over the keys, with an online softmax. All sums are f32.
//
// A workgroup owns TILE_Q queries of one head, and walks the keys in tiles of TILE_K. Its invocations form a grid
// of 8 rows by 16 columns. A row owns four queries, which are the four lanes of most vectors here. A column owns
// every 16th key of a tile while scores are computed, and every 16th quad of the output while values are summed.
//
// Q, K and V are read in place through strides. Their features are contiguous, and a whole number of quads. The
// output is [batch][query][head][feature].

struct Params {
    // In quads: the strides of the batch, the head and the position, and then the index of the first quad.
    q_strides: vec4u,
    k_strides: vec4u,
    v_strides: vec4u,
    // In elements: the strides of the batch, the head, the query and the key.
    mask_strides: vec4u,
    mask_start: u32,
    batches: u32,
    heads: u32,
    // The query heads that share a head of K and V.
    group: u32,
    queries: u32,
    keys: u32,
    key_quads: u32,
    value_quads: u32,
    scale: f32,
    // Query i sees the keys up to i + lookahead.
    lookahead: i32,
    has_mask: u32,
    // Whether K and V are a cache, whose `length` adds to `keys` and to `lookahead`.
    has_length: u32,
    // As `UndefinedRows` in src/op/attention.rs.
    undefined_rows: u32,
}

override KEY_QUADS = GENERIC;
override VALUE_QUADS = GENERIC;
override HAS_MASK = GENERIC;
override HAS_LENGTH = GENERIC;

const ZERO_IF_MASKED = 1u;
const ZERO = 2u;

@group(0) @binding(0) var<storage, read> q: array<XQuad>;
@group(0) @binding(1) var<storage, read> k: array<KQuad>;
@group(0) @binding(2) var<storage, read> v: array<KQuad>;
@group(0) @binding(3) var<storage, read> mask: array<u32>;
@group(0) @binding(4) var<storage, read> length: array<u32>;
@group(0) @binding(5) var<storage, read_write> y: array<XQuad>;

fn earlier_keys() -> u32 { return select(0, length[0], bool(known(HAS_LENGTH, params.has_length))); }
fn key_count() -> u32 { return earlier_keys() + params.keys; }
fn lookahead() -> i32 { return i32(earlier_keys()) + params.lookahead; }

const THREADS = 128u;
const COLUMNS = 16u;
const TILE_Q = 32u;
const TILE_K = 64u;
// Scores are summed over this many quads of features at a time, and values over this many keys.
const FEATURE_STEP = 8u;
const KEY_STEP = 32u;

// The two halves of a tile's work take turns with this memory, which is all that WebGPU guarantees.
//
//   scores   K as [key][quad] with a quad of padding against bank conflicts, Q as [query][quad], and EXCHANGE
//   values   the weights as [row][key], and V as [key][column]
var<workgroup> scratch: array<vec4f, 1024>;
const K_PITCH = FEATURE_STEP + 1;
const Q_START = TILE_K * K_PITCH;
// One vector from each invocation, for the reductions along a row.
const EXCHANGE = Q_START + TILE_Q * FEATURE_STEP;
const V_START = TILE_Q / 4 * TILE_K;

// A workgroup's share of the problem.
struct Work {
    batch: u32,
    head: u32,
    first_query: u32,
    // The keys that any of its queries sees.
    keys: u32,
}

fn find_work(index: u32) -> Work {
    let tiles = div_ceil(params.queries, TILE_Q);
    let batch = index / tiles / params.heads;
    let first_query = index % tiles * TILE_Q;
    let seen = u32(clamp(i32(first_query + TILE_Q) + lookahead(), 0, i32(key_count())));
    return Work(batch, index / tiles % params.heads, first_query, select(0, seen, batch < params.batches));
}

fn head_start(strides: vec4u, batch: u32, head: u32) -> u32 { return strides.w + batch * strides.x + head * strides.y; }

// Q K^T for an invocation's four queries and four keys. Positions past the end repeat the last one.
fn products(work: Work, first_key: u32, thread: u32) -> array<vec4f, 4> {
    let key_quads = known(KEY_QUADS, params.key_quads);
    let q_start = head_start(params.q_strides, work.batch, work.head);
    let k_start = head_start(params.k_strides, work.batch, work.head / params.group);
    var sums: array<vec4f, 4>;
    for (var first_quad = 0u; first_quad < key_quads; first_quad += FEATURE_STEP) {
        let quad = min(first_quad + thread % FEATURE_STEP, key_quads - 1);
        let inside = first_quad + thread % FEATURE_STEP < key_quads;
        var next_k: array<KQuad, 4>;
        var next_q: array<XQuad, 2>;
        for (var i = 0u; i < 4; i++) {
            let key = min(first_key + i * 16 + thread / FEATURE_STEP, key_count() - 1);
            next_k[i] = k[k_start + key * params.k_strides.z + quad];
        }
        for (var i = 0u; i < 2; i++) {
            let query = min(work.first_query + i * 16 + thread / FEATURE_STEP, params.queries - 1);
            next_q[i] = q[q_start + query * params.q_strides.z + quad];
        }
        workgroupBarrier();
        for (var i = 0u; i < 4; i++) {
            let at = (i * 16 + thread / FEATURE_STEP) * K_PITCH + thread % FEATURE_STEP;
            scratch[at] = select(vec4f(0), decode_k(next_k[i]), inside);
        }
        for (var i = 0u; i < 2; i++) { scratch[Q_START + i * THREADS + thread] = select(vec4f(0), decode_x(next_q[i]), inside); }
        workgroupBarrier();

        for (var step = 0u; step < FEATURE_STEP; step++) {
            let at = Q_START + thread / COLUMNS * 4 * FEATURE_STEP + step;
            // Each column of the transpose is one feature of the four queries.
            let features = transpose(mat4x4f(
                scratch[at], scratch[at + FEATURE_STEP], scratch[at + 2 * FEATURE_STEP], scratch[at + 3 * FEATURE_STEP],
            ));
            for (var i = 0u; i < 4; i++) {
                let key = scratch[(i * COLUMNS + thread % COLUMNS) * K_PITCH + step];
                sums[i] = sums[i] + features[0] * key.x + features[1] * key.y + features[2] * key.z + features[3] * key.w;
            }
        }
    }
    return sums;
}

fn mask_at(at: u32) -> f32 { return pick_x(mask[at / X_PER_WORD], at); }

// The scores of four queries for one key. A key that a query does not see scores -infinity.
fn scores_of(products: vec4f, work: Work, queries: vec4u, key: u32) -> vec4f {
    var scores = products * params.scale;
    if bool(known(HAS_MASK, params.has_mask)) {
        let strides = params.mask_strides;
        let start = params.mask_start + work.batch * strides.x + work.head * strides.y + min(key, key_count() - 1) * strides.w;
        let at = start + min(queries, vec4u(params.queries - 1)) * strides.z;
        scores += vec4f(mask_at(at.x), mask_at(at.y), mask_at(at.z), mask_at(at.w));
    }
    let last_key = min(vec4i(queries) + lookahead(), vec4i(i32(key_count()) - 1));
    return select(vec4f(-infinity()), scores, vec4i(i32(key)) <= last_key);
}

fn are_minus_infinity(four: vec4f) -> vec4<bool> { return bitcast<vec4u>(four) == vec4u(SIGN_BIT | INFINITY_BITS); }

// exp(score - maximum), and 0 for a hidden key even while the maximum is -infinity too.
fn weights_of(scores: vec4f, maxima: vec4f) -> vec4f {
    return select(exp(scores - maxima), vec4f(0), are_minus_infinity(scores));
}

// For each of the invocation's SLICES quads of features, the weighted sums of its four queries.
var<private> outputs: array<mat4x4f, SLICES>;

// Adds the values of the tile's keys, whose weights are in `scratch`.
fn add_values(work: Work, first_key: u32, thread: u32) {
    let value_quads = known(VALUE_QUADS, params.value_quads);
    let v_start = head_start(params.v_strides, work.batch, work.head / params.group);
    for (var first = 0u; first < min(TILE_K, work.keys - first_key); first += KEY_STEP) {
        for (var slice = 0u; slice < SLICES; slice++) {
            let quad = min(slice * COLUMNS + thread % COLUMNS, value_quads - 1);
            var next_v: array<KQuad, 4>;
            for (var i = 0u; i < 4; i++) {
                let key = min(first_key + first + i * 8 + thread / COLUMNS, key_count() - 1);
                next_v[i] = v[v_start + key * params.v_strides.z + quad];
            }
            workgroupBarrier();
            for (var i = 0u; i < 4; i++) {
                // A weight of 0 would not cancel an infinite value.
                let inside = first_key + first + i * 8 + thread / COLUMNS < key_count();
                scratch[V_START + i * THREADS + thread] = select(vec4f(0), decode_k(next_v[i]), inside);
            }
            workgroupBarrier();

            var sums = outputs[slice];
            for (var key = 0u; key < KEY_STEP; key++) {
                let weights = scratch[thread / COLUMNS * TILE_K + first + key];
                let value = scratch[V_START + key * COLUMNS + thread % COLUMNS];
                sums = mat4x4f(
                    sums[0] + weights.x * value, sums[1] + weights.y * value, sums[2] + weights.z * value, sums[3] + weights.w * value,
                );
            }
            outputs[slice] = sums;
        }
    }
}

fn scale_outputs(factors: vec4f) {
    for (var slice = 0u; slice < SLICES; slice++) {
        let sums = outputs[slice];
        outputs[slice] = mat4x4f(sums[0] * factors.x, sums[1] * factors.y, sums[2] * factors.z, sums[3] * factors.w);
    }
}

// `total` is the softmax's denominator: 0 if the query saw no key, and NaN if a score was NaN or +infinity.
fn finished(sums: vec4f, total: f32) -> vec4f {
    if is_nan(total) { return vec4f(select(nan(), 0.0, params.undefined_rows == ZERO)); }
    if total == 0 { return vec4f(select(nan(), 0.0, params.undefined_rows >= ZERO_IF_MASKED)); }
    return sums * (1.0 / total);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let work = find_work(workgroup_index(grid));
    let column = thread % COLUMNS;
    let queries = work.first_query + thread / COLUMNS * 4 + LANE;
    let row_exchange = EXCHANGE + thread - column;

    var maxima = vec4f(-infinity());
    // The sum of the weights of this invocation's own keys.
    var totals = vec4f(0);
    for (var first_key = 0u; first_key < work.keys; first_key += TILE_K) {
        var scores = products(work, first_key, thread);
        var highest = maxima;
        for (var i = 0u; i < 4; i++) {
            scores[i] = scores_of(scores[i], work, queries, first_key + i * COLUMNS + column);
            highest = max(highest, scores[i]);
        }
        scratch[EXCHANGE + thread] = highest;
        // Past this barrier no invocation reads K any more, so the weights can take its place.
        workgroupBarrier();
        for (var other = 0u; other < COLUMNS; other++) { highest = max(highest, scratch[row_exchange + other]); }

        // What was summed so far is relative to the old maxima.
        let correction = weights_of(maxima, highest);
        maxima = highest;
        totals *= correction;
        scale_outputs(correction);
        for (var i = 0u; i < 4; i++) {
            let weights = weights_of(scores[i], maxima);
            totals += weights;
            scratch[thread / COLUMNS * TILE_K + i * COLUMNS + column] = weights;
        }
        add_values(work, first_key, thread);
    }

    workgroupBarrier();
    scratch[EXCHANGE + thread] = totals;
    workgroupBarrier();
    totals = vec4f(0);
    for (var other = 0u; other < COLUMNS; other++) { totals += scratch[row_exchange + other]; }

    let value_quads = known(VALUE_QUADS, params.value_quads);
    for (var slice = 0u; slice < SLICES; slice++) {
        let quad = slice * COLUMNS + column;
        for (var i = 0u; i < 4; i++) {
            if work.batch < params.batches && queries[i] < params.queries && quad < value_quads {
                let row = (work.batch * params.queries + queries[i]) * params.heads + work.head;
                y[row * value_quads + quad] = encode_x(finished(outputs[slice][i], totals[i]));
            }
        }
    }
}
