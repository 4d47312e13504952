// Attention of one new token over a cache, whose length is on the device.
//
// The `splits` workgroups of a query head take turns with the tiles of earlier keys. The first also takes the new key,
// and stores it and its value in the cache, at a position that no workgroup reads. A single workgroup writes the result.
// Several write parts for merge.wgsl, except those that have no key.

// The query, and then the new key and value.
var<workgroup> heads: array<f32, 3 * WORKGROUP>;
var<workgroup> scores: array<f32, TILE_KEYS>;
// What each chunk of the new key adds to its score.
var<workgroup> new_scores: array<f32, WORKGROUP / 8>;
// For each slot, the sums of its values, and their `highest` and `total`.
var<workgroup> slot_sums: array<vec4f, 2 * WORKGROUP>;
var<workgroup> slot_statistics: array<vec2f, WORKGROUP>;

// A slot is the invocations that sum one value at a time, a chunk each.
fn slots() -> u32 { return WORKGROUP / head_chunks(); }

fn head_quad(at: u32) -> vec4f { return vec4f(heads[at], heads[at + 1], heads[at + 2], heads[at + 3]); }

// The new key and value count as they are stored, so that a token gives the same result alone as in a longer prompt.
fn new_chunk(operand: u32, chunk: u32) -> vec4u {
    let at = operand * WORKGROUP + 8 * chunk;
    // There is one token, so the XOR changes no bit. It keeps the compiler from cancelling this rounding against a decode.
    return encode_chunk(head_quad(at), head_quad(at + 4)) ^ vec4u(params.tokens - 1);
}

fn dot_query(key: vec4u, chunk: u32) -> f32 {
    return dot(decode_f16(key.xy), head_quad(8 * chunk)) + dot(decode_f16(key.zw), head_quad(8 * chunk + 4));
}

fn take_new(head: u32, key_head: u32, chunk: u32) {
    let key = new_chunk(1, chunk);
    new_scores[chunk] = dot_query(key, chunk);
    if head % (params.heads / params.key_heads) == 0 {
        cache[cache_index(key_head, first_position(), chunk)] = key;
        cache[cache_index(params.key_heads + key_head, first_position(), chunk)] = new_chunk(2, chunk);
    }
}

fn new_partial(quad: u32) -> Partial {
    var score = 0.0;
    for (var chunk = 0u; chunk < head_chunks(); chunk++) { score += new_scores[chunk]; }
    let value = new_chunk(2, quad / 2);
    return Partial(score * params.scale, 1, decode_f16(select(value.xy, value.zw, quad % 2 == 1)));
}

// An invocation first scores one key of a tile. Then it sums one chunk of every `slots()`-th value.
fn attend_to_earlier(key_head: u32, split: u32, thread: u32) {
    let keys = first_position();
    let chunks = head_chunks();
    let slot = thread / chunks;
    var statistics = vec2f(NO_SCORE, 0);
    var low = vec4f(0);
    var high = vec4f(0);
    for (var first_key = split * TILE_KEYS; first_key < keys; first_key += params.splits * TILE_KEYS) {
        // Keys past the end load the last one again, and get no weight.
        let count = min(keys - first_key, TILE_KEYS);
        let key_start = cache_index(key_head, first_key + min(thread, count - 1), 0);
        var score = 0.0;
        for (var chunk = 0u; chunk < chunks; chunk++) { score += dot_query(cache[key_start + chunk], chunk); }
        scores[thread] = score * params.scale;
        workgroupBarrier();

        var highest = statistics.x;
        for (var turn = 0u; turn < div_ceil(TILE_KEYS, slots()); turn++) {
            highest = max(highest, scores[min(turn * slots() + slot, count - 1)]);
        }
        let correction = exp(statistics.x - highest);
        statistics = vec2f(highest, statistics.y * correction);
        low *= correction;
        high *= correction;
        for (var turn = 0u; turn < div_ceil(TILE_KEYS, slots()); turn++) {
            let key = min(turn * slots() + slot, count - 1);
            let value = cache[cache_index(params.key_heads + key_head, first_key + key, thread % chunks)];
            let weight = select(0, exp(scores[key] - highest), turn * slots() + slot < count);
            statistics.y += weight;
            low += weight * decode_f16(value.xy);
            high += weight * decode_f16(value.zw);
        }
        workgroupBarrier();
    }
    slot_sums[2 * thread] = low;
    slot_sums[2 * thread + 1] = high;
    if thread % chunks == 0 { slot_statistics[slot] = statistics; }
}

// A slot past the end counts as empty.
fn slot_partial(slot: u32, quad: u32) -> Partial {
    let own = min(slot, slots() - 1);
    let has_keys = slot < slots();
    let sums = select(vec4f(0), slot_sums[2 * own * head_chunks() + quad], has_keys);
    return Partial(select(NO_SCORE, slot_statistics[own].x, has_keys), select(0, slot_statistics[own].y, has_keys), sums);
}

// Merges the slots four at a time. The first invocations end with one quad of the whole each.
fn merge_slots(thread: u32) -> Partial {
    let quads = 2 * head_chunks();
    let quad = thread % quads;
    var merged: Partial;
    for (var stride = 1u; stride < slots(); stride *= 4) {
        let slot = thread / quads * 4 * stride;
        workgroupBarrier();
        if slot < slots() {
            merged = merge_partials(
                merge_partials(slot_partial(slot, quad), slot_partial(slot + stride, quad)),
                merge_partials(slot_partial(slot + 2 * stride, quad), slot_partial(slot + 3 * stride, quad)),
            );
        }
        workgroupBarrier();
        if slot < slots() {
            slot_sums[slot * quads + quad] = merged.sums;
            if quad == 0 { slot_statistics[slot] = vec2f(merged.highest, merged.total); }
        }
    }
    return merged;
}

fn store(head: u32, split: u32, quad: u32, partial: Partial) {
    let quads = 2 * head_chunks();
    let first = part_index(head, split, params.splits, quads);
    if params.splits == 1 {
        y[head * quads + quad] = partial.sums / partial.total;
    } else {
        y[first + quad] = partial.sums;
        if quad == 0 { y[first + quads] = vec4f(partial.highest, partial.total, 0, 0); }
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let head = workgroup_index(grid) % params.heads;
    let split = workgroup_index(grid) / params.heads;
    let key_head = head / (params.heads / params.key_heads);
    if split == 0 || split < busy_splits(first_position(), params.splits) {
        let features = 8 * head_chunks();
        for (var at = thread; at < select(1u, 3u, split == 0) * features; at += WORKGROUP) {
            let operand = at / features;
            let own = select(params.heads + (operand - 1) * params.key_heads + key_head, head, operand == 0);
            heads[operand * WORKGROUP + at % features] = load_rotated(own, 0, at % features);
        }
        workgroupBarrier();
        if split == 0 && thread < head_chunks() { take_new(head, key_head, thread); }
        attend_to_earlier(key_head, split, thread);
        var merged = merge_slots(thread);
        if thread < 2 * head_chunks() {
            if split == 0 { merged = merge_partials(merged, new_partial(thread)); }
            store(head, split, thread, merged);
        }
    }
}
