#version 460
// Attention of f32 on matrix units, with scores and sums that stay in registers. wgsl/attention/common.wgsl explains the
// parameters.
//
// The units multiply f16. A row of f32 is scaled by a power of two into that range, and split into a high part and what
// that leaves over. Together they hold 22 bits, and a product of two such rows takes three of the units' own.
//
// A subgroup owns SIDE queries, and the workgroup walks the keys in tiles of TILE_K. The layout of a matrix among
// invocations is unspecified, but all matrices of one type share it. So a value for each query is kept as a matrix whose
// columns are all alike, and `places` says where each element lies. THREADS is at least SUBGROUPS of the device's
// largest subgroups. Any others only help to load.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

layout(constant_id = 0) const uint THREADS = 128;
layout(constant_id = 1) const uint SIDE = 16;
layout(constant_id = 2) const uint TILE_K = 32;
// Features are padded to this many.
layout(constant_id = 3) const uint FEATURES = 64;
// Whether to find the range of the results, as wgsl/dynamic/measure.wgsl does.
layout(constant_id = 4) const uint MEASURES = 0;
layout(local_size_x_id = 0) in;

#include "common.glsl"
#include "attention.glsl"

const uint SUBGROUPS = 4, TILE_Q = SUBGROUPS * SIDE;
// The hardware's matrices along the features, and along a tile's keys.
const uint DEPTH = FEATURES / SIDE, KEYS = TILE_K / SIDE;
// When loading, a team of neighbouring invocations takes turns with the quads of a row.
const uint TEAM = THREADS / TILE_K, HELD = FEATURES / 4 / TEAM;

// Two slots of TILE_K rows, as [slot][part][row][quad]: first for the queries, and then for K and V. A row's padding avoids
// bank conflicts.
const uint PITCH = FEATURES / 4 + 2, PART = TILE_K * PITCH, SLOT = 2 * PART;
shared uvec2 operands[2 * SLOT];
// The powers of two that those rows have been divided by.
shared float factors[2 * TILE_K];
// One matrix for each subgroup, through which it changes a layout.
const uint STAGED_PITCH = SIDE / 4 + 1;
shared vec4 staged[TILE_Q * STAGED_PITCH];

#define Left coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define Halves coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < count; i++)
#define EACH_ELEMENT(e) UNROLLED(e, places.length())

// A scaled weight is brought near TYPICAL_WEIGHT, and may grow to HEAVIEST_WEIGHT before it is scaled anew.
const float TYPICAL_WEIGHT = 128.0, HEAVIEST_WEIGHT = 32768.0, LARGEST_BOOST = 1e35;

uint thread;
// The subgroup's first query, and its part of `staged`.
uint own_query, own_stage;
// row * SIDE + column
Sums places;

// The prefetched row of each slot.
vec4 held[2][HELD];

uint held_quad(uint i) { return i * TEAM + thread % TEAM; }

// Positions and features past the end repeat the last ones. `stash` clears those that matter.
void fetch_queries(uint slot, uint first) {
    uint start = q_start + min(first + thread / TEAM, p.queries - 1) * p.q_strides.z;
    UNROLLED(i, HELD) held[slot][i] = q[start + min(held_quad(i), p.key_quads - 1)];
}

void fetch_keys(uint first) {
    uint key = min(first + thread / TEAM, p.keys - 1);
    UNROLLED(i, HELD) {
        held[0][i] = k[k_start + key * p.k_strides.z + min(held_quad(i), p.key_quads - 1)];
        held[1][i] = v[v_start + key * p.v_strides.z + min(held_quad(i), p.value_quads - 1)];
    }
}

// Rounds to the 11 bits of an f16. This is done in integers, since a compiler may cancel a conversion to f16 and back.
#define HIGH_PART(value) uintBitsToFloat((floatBitsToUint(value) + 0x1000u) & 0xffffe000u)

uvec2 as_halves(vec4 four) { return uvec2(packHalf2x16(four.xy), packHalf2x16(four.zw)); }

// The row that is being stashed.
vec4 stashed[HELD];

// The bits of its largest magnitude, over the whole team.
uint row_size(bool skips_infinity) {
    vec4 sizes = vec4(0);
    UNROLLED(i, HELD) {
        bvec4 is_skipped = skips_infinity ? greaterThanEqual(floatBitsToUint(stashed[i]) & ~SIGN_BIT, uvec4(INFINITY_BITS)) : bvec4(false);
        sizes = max(sizes, mix(abs(stashed[i]), vec4(0), is_skipped));
    }
    uint size = floatBitsToUint(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
    [[unroll]] for (uint distance = 1; distance < TEAM; distance *= 2) size = max(size, subgroupShuffleXor(size, distance));
    return size;
}

// Moves a prefetched row into its slot. Only its first `quads` are kept.
void stash(uint slot, uint quads) {
    UNROLLED(i, HELD) stashed[i] = held_quad(i) < quads ? held[slot][i] : vec4(0);
    uint size = row_size(false);
    [[dont_flatten]] if (subgroupAny(size >= INFINITY_BITS)) size = row_size(true);
    // The largest finite magnitude comes near 2^14.
    uint exponent = max(size >> 23, 15) - 14;
    float inverse = uintBitsToFloat((254 - exponent) << 23);
    if (thread % TEAM == 0) factors[slot * TILE_K + thread / TEAM] = uintBitsToFloat(exponent << 23);
    UNROLLED(i, HELD) {
        // The clamp leaves infinity to the low part alone. That only meets high parts, which have the right sign.
        vec4 four = stashed[i] * inverse, high = HIGH_PART(clamp(four, -32768.0, 32768.0));
        uint at = slot * SLOT + thread / TEAM * PITCH + held_quad(i);
        operands[at] = as_halves(high);
        operands[at + PART] = as_halves(four - high);
    }
}

// Every invocation of the workgroup reaches each of these. So the functions that call it take a flag, which is the same
// throughout a subgroup and says whether that subgroup has anything to do.
void sync_subgroup() { controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease); }

void stage(Sums matrix, bool works) {
    sync_subgroup();
    if (works) coopMatStore(matrix, staged, own_stage, STAGED_PITCH, BY_ROWS);
    sync_subgroup();
}

void find_places(bool works) {
    for (uint i = gl_SubgroupInvocationID; works && i < SIDE * SIDE / 4; i += gl_SubgroupSize) staged[own_stage + i] = vec4(4 * i) + vec4(0, 1, 2, 3);
    sync_subgroup();
    if (works) coopMatLoad(places, staged, own_stage, SIDE / 4, BY_ROWS);
}

// The sum or the maximum of one row of the staged matrix.
float reduce_staged(uint index, bool adds) {
    uint at = own_stage + index * STAGED_PITCH;
    vec4 four = staged[at];
    [[unroll]] for (uint i = 1; i < SIDE / 4; i++) four = adds ? four + staged[at + i] : max(four, staged[at + i]);
    return adds ? four.x + four.y + four.z + four.w : max(max(four.x, four.y), max(four.z, four.w));
}

// Replaces each element by the sum or the maximum of its row.
void along_rows(inout Sums matrix, bool adds, bool works) {
    stage(matrix, works);
    if (works && gl_SubgroupInvocationID < SIDE) {
        vec4 four = vec4(reduce_staged(gl_SubgroupInvocationID, adds));
        UNROLLED(i, SIDE / 4) staged[own_stage + gl_SubgroupInvocationID * STAGED_PITCH + i] = four;
    }
    sync_subgroup();
    if (works) coopMatLoad(matrix, staged, own_stage, STAGED_PITCH, BY_ROWS);
}

// The low parts go first, since the units drop the bits of a small term that is added to a large sum.
Sums multiply(Left high, Left low, uint right, bool is_transposed, Sums sums) {
    Right parts[2];
    UNROLLED(part, 2) {
        if (is_transposed) coopMatLoad(parts[part], operands, right + part * PART, PITCH, BY_COLUMNS);
        else coopMatLoad(parts[part], operands, right + part * PART, PITCH, BY_ROWS);
    }
    sums = coopMatMulAdd(high, parts[1], sums);
    sums = coopMatMulAdd(low, parts[0], sums);
    return coopMatMulAdd(high, parts[0], sums);
}

// [depth][part]
Left queries[DEPTH * 2];
// For each query: its factor times the scale, and the score that its weights are relative to. `boosts` multiply the weights
// before they become f16, and so are a factor of `outputs` too. `totals` are the weights' sums, column by column.
Sums query_factors, maxima, boosts, totals;
Sums outputs[DEPTH];

void load_queries(uint row) {
    uint start = row / TILE_K * SLOT + row % TILE_K * PITCH;
    UNROLLED(d, DEPTH) UNROLLED(part, 2) coopMatLoad(queries[2 * d + part], operands, start + part * PART + d * SIDE / 4, PITCH, BY_ROWS);
    coopMatLoad(query_factors, factors, row, 0, BY_COLUMNS);
    query_factors *= p.scale;
}

// The factors of SIDE rows of a slot, one for each column.
Sums column_factors(uint first) {
    Sums found;
    coopMatLoad(found, factors, first, 0, BY_ROWS);
    return found;
}

Sums scores[KEYS];

// A key that a query does not see scores -infinity.
void find_scores(uint first_key) {
    UNROLLED(j, KEYS) scores[j] = Sums(0);
    UNROLLED(d, DEPTH) UNROLLED(j, KEYS) scores[j] = multiply(queries[2 * d], queries[2 * d + 1], j * SIDE * PITCH + d * SIDE / 4, true, scores[j]);
    UNROLLED(j, KEYS) scores[j] = scores[j] * column_factors(j * SIDE) * query_factors;
    if (p.mask_form != 0) {
        UNROLLED(j, KEYS) EACH_ELEMENT(e) scores[j][e] += mask_at(own_query + uint(places[e]) / SIDE, first_key + j * SIDE + uint(places[e]) % SIDE);
    }
    [[dont_flatten]] if (int(first_key + TILE_K) - 1 > last_key(own_query)) {
        UNROLLED(j, KEYS) EACH_ELEMENT(e) {
            bool is_seen = int(first_key + j * SIDE + uint(places[e]) % SIDE) <= last_key(own_query + uint(places[e]) / SIDE);
            scores[j][e] = is_seen ? scores[j][e] : uintBitsToFloat(SIGN_BIT | INFINITY_BITS);
        }
    }
}

// exp(score - maximum), and the same times the value's factor and the boost.
Sums weights[KEYS], boosted[KEYS];

void find_weights() {
    UNROLLED(j, KEYS) {
        EACH_ELEMENT(e) weights[j][e] = exp(scores[j][e] - maxima[e]);
        boosted[j] = weights[j] * column_factors(TILE_K + j * SIDE) * boosts;
    }
}

// Whether a weight has outgrown f16. A reduction along the rows is slow, and after the first tile the old maxima nearly
// always do.
bool is_too_heavy() {
    uint largest = 0;
    UNROLLED(j, KEYS) EACH_ELEMENT(e) largest = max(largest, max(floatBitsToUint(weights[j][e]), floatBitsToUint(boosted[j][e])));
    return subgroupAny(largest > floatBitsToUint(HEAVIEST_WEIGHT));
}

// Raises the maxima to the tile's scores and lowers the boosts to its weights, and corrects what has been summed so far.
void rescale(bool works) {
    Sums highest = maxima, heaviest = Sums(0), corrections;
    [[dont_flatten]] if (works) UNROLLED(j, KEYS) EACH_ELEMENT(e) highest[e] = max(highest[e], scores[j][e]);
    along_rows(highest, false, works);
    [[dont_flatten]] if (works) UNROLLED(j, KEYS) {
        Sums value_factors = column_factors(TILE_K + j * SIDE);
        EACH_ELEMENT(e) heaviest[e] = max(heaviest[e], exp(scores[j][e] - highest[e]) * value_factors[e]);
    }
    along_rows(heaviest, false, works);
    [[dont_flatten]] if (works) {
        EACH_ELEMENT(e) {
            float shrink = exp(maxima[e] - highest[e]);
            float boost = TYPICAL_WEIGHT / max(max(heaviest[e], shrink * (TYPICAL_WEIGHT / boosts[e])), TYPICAL_WEIGHT / LARGEST_BOOST);
            totals[e] *= shrink;
            corrections[e] = shrink * boost / boosts[e];
            boosts[e] = boost;
        }
        maxima = highest;
        UNROLLED(d, DEPTH) outputs[d] = outputs[d] * corrections;
        find_weights();
    }
}

void add_tile(uint first_key, bool works) {
    bool rescales = false;
    if (works) {
        find_scores(first_key);
        find_weights();
        rescales = is_too_heavy();
    }
    rescale(rescales);

    Left high[KEYS], low[KEYS];
    UNROLLED(j, KEYS) {
        sync_subgroup();
        if (works) {
            totals += weights[j];
            Sums rounded;
            EACH_ELEMENT(e) rounded[e] = HIGH_PART(boosted[j][e]);
            coopMatStore(Halves(rounded), staged, own_stage, STAGED_PITCH, BY_ROWS);
            coopMatStore(Halves(boosted[j] - rounded), staged, own_stage + SIDE / 8, STAGED_PITCH, BY_ROWS);
        }
        sync_subgroup();
        // A subgroup without work loads whatever is there.
        coopMatLoad(high[j], staged, own_stage, STAGED_PITCH, BY_ROWS);
        coopMatLoad(low[j], staged, own_stage + SIDE / 8, STAGED_PITCH, BY_ROWS);
    }
    // The units round toward zero, which would add up over many tiles. So each tile starts a new sum.
    if (works) UNROLLED(d, DEPTH) {
        Sums sums = Sums(0);
        UNROLLED(j, KEYS) sums = multiply(high[j], low[j], SLOT + j * SIDE * PITCH + d * SIDE / 4, false, sums);
        outputs[d] += sums;
    }
}

void store_outputs(bool works) {
    along_rows(totals, true, works);
    Sums inverses;
    EACH_ELEMENT(e) {
        boosts[e] = 1.0 / boosts[e];
        inverses[e] = inverse_of(totals[e]);
    }
    UNROLLED(d, DEPTH) {
        Sums results = outputs[d] * boosts * inverses;
        EACH_ELEMENT(e) results[e] = inverses[e] == 0 ? 0 : results[e];
        stage(results, works);
        [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; works && i < SIDE * SIDE / 4; i += gl_SubgroupSize) {
            uint row = i / (SIDE / 4), quad = i % (SIDE / 4);
            store_quad(own_query + row, d * SIDE / 4 + quad, staged[own_stage + row * STAGED_PITCH + quad]);
        }
    }
    if (MEASURES != 0 && works) store_range();
}

void main() {
    find_work(TILE_Q);
    thread = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    own_query = first_query + gl_SubgroupID * SIDE;
    own_stage = gl_SubgroupID % SUBGROUPS * SIDE * STAGED_PITCH;
    bool is_busy = is_in_batch && gl_SubgroupID < SUBGROUPS && own_query < p.queries;
    find_places(is_busy);

    [[unroll]] for (uint first = 0; first < TILE_Q; first += 2 * TILE_K) {
        UNROLLED(slot, 2) fetch_queries(slot, first_query + first + slot * TILE_K);
        UNROLLED(slot, 2) stash(slot, p.key_quads);
        if (first + 2 * TILE_K >= TILE_Q) fetch_keys(0);
        barrier();
        if (gl_SubgroupID * SIDE - first < 2 * TILE_K) load_queries(gl_SubgroupID * SIDE - first);
        barrier();
    }

    maxima = Sums(LOWEST_FLOAT);
    boosts = Sums(LARGEST_BOOST);
    totals = Sums(0);
    UNROLLED(d, DEPTH) outputs[d] = Sums(0);
    [[dont_unroll]] for (uint first_key = 0; first_key < seen_keys; first_key += TILE_K) {
        stash(0, p.key_quads);
        // A weight of 0 would not cancel an infinite value.
        stash(1, first_key + thread / TEAM < p.keys ? FEATURES : 0);
        if (first_key + TILE_K < seen_keys) fetch_keys(first_key + TILE_K);
        barrier();
        add_tile(first_key, is_busy && int(first_key) <= last_key(own_query + SIDE - 1));
        barrier();
    }
    store_outputs(is_busy);
}
