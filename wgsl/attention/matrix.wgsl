// Attention on matrix units, for keys and values of f16.
//
// Queries of f32, and their weights, keep their precision by being split in two. Each row is scaled by a power of two into the
// range of f16, and stored as a high part and as what that leaves over. Together they hold 22 bits.
//
// A workgroup walks the keys in tiles of TILE_K. The layout of a matrix among invocations is unspecified, so the scores and
// the weighted sums of each tile pass through `staged`. There two neighbouring invocations own a query, and take turns with
// its quads. The host sets SUBGROUPS for the device's largest ones. Any surplus subgroups repeat the work of the first.

const THREADS = 128u;
const TILE_Q = 64u;
const TILE_K = 32u;
// Features are padded with zeros to whole slices of TILE_K.
const FEATURES = SLICES * TILE_K;
const X_PARTS = select(1u, 2u, X_TYPE == F32);

// The queries that a subgroup multiplies, and the hardware's matrices along those and along the features.
const OWN_QUERIES = max(TILE_Q / SUBGROUPS, SIDE);
const BANDS = OWN_QUERIES / SIDE;
const DEPTH = FEATURES / SIDE;

// In cells: a row of features, and a row of a tile's keys. Their padding avoids bank conflicts.
const PITCH = (FEATURES + 8) / CELL_LANES;
const TILE_PITCH = (TILE_K + 8) / CELL_LANES;
const QUAD = 4 / CELL_LANES;

// The first part holds K, whose place the weights then take, and V. Before the first tile it holds Q. The second holds the low
// parts of Q, and then those of the weights.
const V_START = max(TILE_K * PITCH, TILE_Q * TILE_PITCH);
const PART = V_START + TILE_K * PITCH;
var<workgroup> operands: array<Cell, X_PARTS * PART>;
var<workgroup> staged: array<SumCell, TILE_Q * TILE_PITCH>;
// The powers of two that the rows of Q have been divided by.
var<workgroup> factors: array<f32, TILE_Q>;

// [band][depth][part]
var<private> queries: array<LeftMatrix, BANDS * DEPTH * X_PARTS>;

// When loading, four invocations take turns with the quads of a row.
const HELD = FEATURES / 16;
var<private> next_keys: array<KQuad, HELD>;
var<private> next_values: array<KQuad, HELD>;

// The weighted sums of the invocation's query.
var<private> outputs: array<vec4f, 4 * SLICES>;

fn largest(four: vec4f) -> f32 { return max(max(four.x, four.y), max(four.z, four.w)); }

// The power of two that brings a magnitude near 2^14 as a divisor, and its reciprocal.
fn factor_of(magnitude: f32) -> vec2f {
    let exponent = clamp(magnitude_bits(magnitude) >> 23, 15, 254) - 14;
    return bitcast<vec2f>(vec2u(exponent, 254 - exponent) << vec2u(23));
}

fn put_parts(at: u32, four: vec4f) {
    if X_PARTS == 1 {
        put_quad(at, vec4<f16>(four));
    } else {
        // The high part is rounded in integers, since a compiler may cancel a conversion to f16 and back.
        let high = bitcast<vec4f>((bitcast<vec4u>(four) + 0x1000) & vec4u(0xffffe000));
        put_quad(at, vec4<f16>(high));
        put_quad(at + PART, vec4<f16>(four - high));
    }
}

// Positions past the end repeat the last one.
fn stash_queries(work: Work, row: u32, thread: u32) {
    let quads = known(KEY_QUADS, params.key_quads);
    let start = head_start(params.q_strides, work.batch, work.head) + min(work.first_query + row, params.queries - 1) * params.q_strides.z;
    var held: array<vec4f, HELD>;
    var sizes = vec4f(0);
    for (var i = 0u; i < HELD; i++) {
        let quad = 4 * i + thread % 4;
        held[i] = select(vec4f(0), decode_x(q[start + min(quad, quads - 1)]), quad < quads);
        sizes = max(sizes, abs(held[i]));
    }
    var factor = vec2f(1);
    if X_PARTS == 2 {
        var size = largest(sizes);
        size = max(size, subgroupShuffleXor(size, 1u));
        factor = factor_of(max(size, subgroupShuffleXor(size, 2u)));
        if thread % 4 == 0 { factors[row] = factor.x; }
    }
    for (var i = 0u; i < HELD; i++) { put_parts(row * PITCH + (4 * i + thread % 4) * QUAD, held[i] * factor.y); }
}

fn fetch(work: Work, first_key: u32, thread: u32) {
    let key = min(first_key + thread / 4, key_count() - 1);
    let k_start = head_start(params.k_strides, work.batch, work.head / params.group) + key * params.k_strides.z;
    let v_start = head_start(params.v_strides, work.batch, work.head / params.group) + key * params.v_strides.z;
    for (var i = 0u; i < HELD; i++) {
        next_keys[i] = k[k_start + min(4 * i + thread % 4, known(KEY_QUADS, params.key_quads) - 1)];
        next_values[i] = v[v_start + min(4 * i + thread % 4, known(VALUE_QUADS, params.value_quads) - 1)];
    }
}

// Features past the end repeat the last ones. Those of a key meet zeros in Q, and those of a value are never stored.
fn stash(first_key: u32, thread: u32) {
    let row = thread / 4;
    for (var i = 0u; i < HELD; i++) {
        let at = row * PITCH + (4 * i + thread % 4) * QUAD;
        put_quad(at, vec4<f16>(decode_k(next_keys[i])));
        // A weight of 0 would not cancel an infinite value.
        put_quad(V_START + at, vec4<f16>(select(vec4f(0), decode_k(next_values[i]), first_key + row < key_count())));
    }
}

fn multiply(left: LeftMatrix, left_low: LeftMatrix, right: RightMatrix, earlier: Fragment) -> Fragment {
    var sums = earlier;
    if X_PARTS == 2 { sums = coopMultiplyAdd(left_low, right, sums); }
    return coopMultiplyAdd(left, right, sums);
}

fn load_queries(first_row: u32) {
    for (var i = 0u; i < BANDS * DEPTH; i++) {
        let at = (first_row + i / DEPTH * SIDE) * PITCH + i % DEPTH * SIDE / CELL_LANES;
        queries[i * X_PARTS] = coopLoadT<LeftMatrix>(&operands[at], PITCH);
        if X_PARTS == 2 { queries[i * X_PARTS + X_PARTS - 1] = coopLoadT<LeftMatrix>(&operands[at + PART], PITCH); }
    }
}

// Stages Q K^T.
fn multiply_keys(first_row: u32) {
    for (var band = 0u; band < BANDS; band++) {
        for (var key = 0u; key < TILE_K; key += SIDE) {
            var sums = Fragment();
            for (var step = 0u; step < DEPTH; step++) {
                let own = (band * DEPTH + step) * X_PARTS;
                let at = key * PITCH + step * SIDE / CELL_LANES;
                let right = coopLoad<RightMatrix>(&operands[at], PITCH);
                sums = multiply(queries[own], queries[own + X_PARTS - 1], right, sums);
            }
            coopStoreT(sums, &staged[(first_row + band * SIDE) * TILE_PITCH + key / CELL_LANES], TILE_PITCH);
        }
    }
}

// Stages the weighted sums of one slice of V.
fn multiply_values(first_row: u32, slice: u32) {
    for (var band = 0u; band < BANDS; band++) {
        let row = first_row + band * SIDE;
        for (var feature = 0u; feature < TILE_K; feature += SIDE) {
            var sums = Fragment();
            for (var key = 0u; key < TILE_K; key += SIDE) {
                let own = row * TILE_PITCH + key / CELL_LANES;
                let left = coopLoadT<LeftMatrix>(&operands[own], TILE_PITCH);
                let left_low = coopLoadT<LeftMatrix>(&operands[own + (X_PARTS - 1) * PART], TILE_PITCH);
                let at = V_START + key * PITCH + (slice * TILE_K + feature) / CELL_LANES;
                let right = coopLoadT<RightMatrix>(&operands[at], PITCH);
                sums = multiply(left, left_low, right, sums);
            }
            coopStoreT(sums, &staged[row * TILE_PITCH + feature / CELL_LANES], TILE_PITCH);
        }
    }
}

// The first column, in a row of `staged`, of an invocation's quad `i`, and that quad's cell.
fn own_column(i: u32, thread: u32) -> u32 { return 8 * i + thread % 2 * 4; }
fn own_cell(i: u32, thread: u32) -> u32 { return thread / 2 * TILE_PITCH + own_column(i, thread) / CELL_LANES; }

fn mask_quad(work: Work, query: u32, first_key: u32) -> vec4f {
    if mask_form() == 0 { return vec4f(0); }
    let keys = min(first_key + LANE, vec4u(key_count() - 1));
    let at = mask_start(work) + min(query, params.queries - 1) * params.mask_strides.z + keys * params.mask_strides.w;
    if mask_form() == MASK_IN_QUADS { return decode_x(mask[at.x / 4]); }
    return vec4f(mask_at(at.x), mask_at(at.y), mask_at(at.z), mask_at(at.w));
}

@compute @workgroup_size(THREADS)
fn main(
    grid: Grid,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) subgroup_size: u32,
) {
    let thread = subgroup * subgroup_size + lane;
    let first_row = subgroup * OWN_QUERIES % TILE_Q;
    let work = find_work(workgroup_index(grid));
    let query = work.first_query + thread / 2;
    let last_key = min(i32(query) + lookahead(), i32(key_count()) - 1);

    var query_factor = params.scale;
    if work.keys > 0 {
        fetch(work, 0, thread);
        stash_queries(work, thread / 4, thread);
        stash_queries(work, TILE_K + thread / 4, thread);
        workgroupBarrier();
        load_queries(first_row);
        if X_PARTS == 2 { query_factor *= factors[thread / 2]; }
        workgroupBarrier();
    }

    var maximum = -infinity();
    // The sum of the weights of this invocation's own keys.
    var totals = vec4f(0);
    for (var first_key = 0u; first_key < work.keys; first_key += TILE_K) {
        stash(first_key, thread);
        fetch(work, first_key + TILE_K, thread);
        var scores: array<vec4f, 4>;
        for (var i = 0u; i < 4; i++) { scores[i] = mask_quad(work, query, first_key + own_column(i, thread)); }
        workgroupBarrier();
        multiply_keys(first_row);
        // Past this barrier no subgroup reads K any more, so the weights can take its place.
        workgroupBarrier();

        var highest = maximum;
        for (var i = 0u; i < 4; i++) {
            let column = own_column(i, thread);
            let unhidden = staged_quad(own_cell(i, thread)) * query_factor + scores[i];
            scores[i] = select(vec4f(-infinity()), unhidden, vec4i(first_key + column + LANE) <= vec4i(last_key));
            highest = max(highest, largest(scores[i]));
        }
        highest = max(highest, subgroupShuffleXor(highest, 1u));
        // What was summed so far is relative to the old maximum.
        let correction = weights_of(vec4f(maximum), vec4f(highest)).x;
        maximum = highest;
        totals *= correction;

        // A tile's weights may all be far under 1, so they get a factor too.
        var heaviest = 0.0;
        for (var i = 0u; i < 4; i++) {
            scores[i] = weights_of(scores[i], vec4f(maximum));
            totals += scores[i];
            heaviest = max(heaviest, largest(scores[i]));
        }
        let factor = factor_of(max(heaviest, subgroupShuffleXor(heaviest, 1u)));
        for (var i = 0u; i < 4; i++) { put_parts(own_cell(i, thread), scores[i] * factor.y); }

        for (var slice = 0u; slice < SLICES; slice++) {
            workgroupBarrier();
            multiply_values(first_row, slice);
            workgroupBarrier();
            for (var i = 0u; i < 4; i++) {
                outputs[4 * slice + i] = outputs[4 * slice + i] * correction + staged_quad(own_cell(i, thread)) * factor.x;
            }
        }
    }

    var total = dot(totals, vec4f(1));
    total += subgroupShuffleXor(total, 1u);
    let value_quads = known(VALUE_QUADS, params.value_quads);
    let row = (work.batch * params.queries + query) * params.heads + work.head;
    for (var i = 0u; i < 4 * SLICES; i++) {
        let quad = 2 * i + thread % 2;
        if work.batch < params.batches && query < params.queries && quad < value_quads {
            y[row * value_quads + quad] = encode_x(finished(outputs[i], total));
        }
    }
}
