// The operands and the results of attention on f32. wgsl/attention/common.wgsl is the WGSL version, and explains the fields.

layout(constant_id = 100) const uint KEY_QUADS = GENERIC;
layout(constant_id = 101) const uint VALUE_QUADS = GENERIC;
layout(constant_id = 102) const uint MASK_FORM = GENERIC;
layout(constant_id = 103) const uint HAS_LENGTH = GENERIC;
const uint ZERO_IF_MASKED = 1, ZERO = 2;

const uint INFINITY_BITS = 0x7f800000u, NAN_BITS = 0x7fc00000u;
const float LOWEST_FLOAT = -3.4028234663852886e38;

struct Params {
    uvec4 q_strides;
    uvec4 k_strides;
    uvec4 v_strides;
    uvec4 mask_strides;
    uint mask_start;
    uint batches;
    uint heads;
    uint group;
    uint queries;
    uint keys;
    uint key_quads;
    uint value_quads;
    float scale;
    int lookahead;
    uint mask_form;
    uint has_length;
    uint undefined_rows;
    uint zero;
};

#define PARAMS_BINDING 7
#include "params.glsl"

layout(binding = 0) readonly buffer Queries { vec4 q[]; };
layout(binding = 1) readonly buffer Keys { vec4 k[]; };
layout(binding = 2) readonly buffer Values { vec4 v[]; };
layout(binding = 3) readonly buffer Mask { float mask[]; };
layout(binding = 4) readonly buffer Length { uint earlier_keys; };
layout(binding = 5) writeonly buffer Results { vec4 y[]; };
#define RANGE_BINDING 6
#include "measure.glsl"

// The parameters, with whatever is specialized folded in, and with the length of a cache added.
Params p;

// A workgroup's share of the problem. One past the end of the grid repeats the last batch, sees no keys and stores nothing.
uint batch, head, first_query, seen_keys;
bool is_in_batch;
// The first quads of its head.
uint q_start, k_start, v_start;

int last_key(uint query) { return min(int(query) + p.lookahead, int(p.keys) - 1); }

uint head_start(uvec4 strides, uint own_head) { return strides.w + batch * strides.x + own_head * strides.y; }

void find_work(uint tile) {
    p = params;
    p.key_quads = known(KEY_QUADS, p.key_quads);
    p.value_quads = known(VALUE_QUADS, p.value_quads);
    p.mask_form = known(MASK_FORM, p.mask_form);
    if (known(HAS_LENGTH, p.has_length) != 0) {
        p.keys += earlier_keys;
        p.lookahead += int(earlier_keys);
    }
    uint index = workgroup_index(), tiles = div_ceil(p.queries, tile);
    is_in_batch = index / tiles / p.heads < p.batches;
    batch = min(index / tiles / p.heads, p.batches - 1);
    head = index / tiles % p.heads;
    first_query = index % tiles * tile;
    seen_keys = is_in_batch ? uint(max(last_key(first_query + tile - 1) + 1, 0)) : 0;
    q_start = head_start(p.q_strides, head);
    k_start = head_start(p.k_strides, head / p.group);
    v_start = head_start(p.v_strides, head / p.group);
}

// Positions past the end repeat the last ones.
float mask_at(uint query, uint key) {
    uvec4 offsets = uvec4(batch, head, min(query, p.queries - 1), min(key, p.keys - 1)) * p.mask_strides;
    uint at = p.mask_start + offsets.x + offsets.y + offsets.z + offsets.w;
    return mask[at];
}

// The reciprocal of the softmax's denominator, or the result of a query that has none. That denominator is 0 if the query saw
// no key, and NaN if a score was NaN or +infinity.
float inverse_of(float total) {
    uint size = floatBitsToUint(total) & ~SIGN_BIT;
    bool is_zero = p.undefined_rows >= (size == 0 ? ZERO_IF_MASKED : ZERO);
    return size == 0 || size > INFINITY_BITS ? uintBitsToFloat(is_zero ? 0 : NAN_BITS) : 1.0 / total;
}

void store_quad(uint query, uint quad, vec4 four) {
    if (query < p.queries && quad < p.value_quads) {
        y[((batch * p.queries + query) * p.heads + head) * p.value_quads + quad] = four;
        measure(four);
    }
}
