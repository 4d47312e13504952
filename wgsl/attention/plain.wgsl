// Attention without matrix units.
//
// A workgroup walks the keys in tiles of TILE_K. Its invocations form a grid
// of 8 rows by 16 columns. A row owns four queries, which are the four lanes of most vectors here. A column owns
// every 16th key of a tile while scores are computed, and every 16th quad of the output while values are summed.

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

// The scores of four queries for one key. A key that a query does not see scores -infinity.
fn scores_of(products: vec4f, work: Work, queries: vec4u, key: u32) -> vec4f {
    var scores = products * params.scale;
    if mask_form() != 0 {
        let strides = params.mask_strides;
        let start = mask_start(work) + min(key, key_count() - 1) * strides.w;
        let at = start + min(queries, vec4u(params.queries - 1)) * strides.z;
        scores += vec4f(mask_at(at.x), mask_at(at.y), mask_at(at.z), mask_at(at.w));
    }
    let last_key = min(vec4i(queries) + lookahead(), vec4i(i32(key_count()) - 1));
    return select(vec4f(-infinity()), scores, vec4i(i32(key)) <= last_key);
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
        var sums = array(outputs[slice][0], outputs[slice][1], outputs[slice][2], outputs[slice][3]);
        for (var i = 0u; i < 4; i++) {
            if work.batch < params.batches && queries[i] < params.queries && quad < value_quads {
                let row = (work.batch * params.queries + queries[i]) * params.heads + work.head;
                y[row * value_quads + quad] = encode_x(finished(sums[i], lane_of(totals, i)));
            }
        }
    }
}
