// Attention of one new token over a cache, whose length is on the device. merge.wgsl finishes it.
//
// A workgroup owns one part of one query head. Part 0 takes the new key, and stores it and its value in the cache, at a
// position that no other part reads. The other parts take turns with the tiles of earlier keys, and those that have no
// tile write nothing.

// The query, and then the new key and value.
var<workgroup> heads: array<f32, 3 * WORKGROUP>;
var<workgroup> scores: array<f32, TILE_KEYS>;
// What each invocation has summed: two quads of features, and their `highest` and `total`.
var<workgroup> all_sums: array<vec4f, 2 * WORKGROUP>;
var<workgroup> all_statistics: array<vec2f, WORKGROUP>;

fn head_quad(at: u32) -> vec4f { return vec4f(heads[at], heads[at + 1], heads[at + 2], heads[at + 3]); }

fn new_chunk(operand: u32, chunk: u32) -> vec4u {
    let at = operand * WORKGROUP + 8 * chunk;
    // There is one token, so the XOR changes no bit. It keeps the compiler from cancelling this rounding against a decode.
    return encode_chunk(head_quad(at), head_quad(at + 4)) ^ vec4u(params.tokens - 1);
}

fn dot_query(key: vec4u, chunk: u32) -> f32 {
    return dot(decode_f16(key.xy), head_quad(8 * chunk)) + dot(decode_f16(key.zw), head_quad(8 * chunk + 4));
}

// The new key and value count as they are stored, so that a token gives the same result alone as in a longer prompt.
fn attend_to_new(head: u32, key_head: u32, first: u32, chunk: u32) {
    let value = new_chunk(2, chunk);
    y[first + 2 * chunk] = decode_f16(value.xy);
    y[first + 2 * chunk + 1] = decode_f16(value.zw);
    if head % (params.heads / params.key_heads) == 0 {
        cache[cache_index(key_head, first_position(), chunk)] = new_chunk(1, chunk);
        cache[cache_index(params.key_heads + key_head, first_position(), chunk)] = value;
    }
    if chunk == 0 {
        var score = 0.0;
        for (var other = 0u; other < head_chunks(); other++) { score += dot_query(new_chunk(1, other), other); }
        y[first + 2 * head_chunks()] = vec4f(score * params.scale, 1, 0, 0);
    }
}

// An invocation first scores one key of a tile. Then it sums one chunk of every `slots`-th value.
fn attend_to_earlier(key_head: u32, split: u32, first: u32, thread: u32) {
    let keys = first_position();
    let chunks = head_chunks();
    let slots = WORKGROUP / chunks;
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
        for (var turn = 0u; turn < div_ceil(TILE_KEYS, slots); turn++) {
            highest = max(highest, scores[min(turn * slots + slot, count - 1)]);
        }
        let correction = exp(statistics.x - highest);
        statistics = vec2f(highest, statistics.y * correction);
        low *= correction;
        high *= correction;
        for (var turn = 0u; turn < div_ceil(TILE_KEYS, slots); turn++) {
            let key = min(turn * slots + slot, count - 1);
            let value = cache[cache_index(params.key_heads + key_head, first_key + key, thread % chunks)];
            let weight = select(0, exp(scores[key] - highest), turn * slots + slot < count);
            statistics.y += weight;
            low += weight * decode_f16(value.xy);
            high += weight * decode_f16(value.zw);
        }
        workgroupBarrier();
    }

    all_sums[2 * thread] = low;
    all_sums[2 * thread + 1] = high;
    if thread % chunks == 0 { all_statistics[slot] = statistics; }
    workgroupBarrier();
    if thread < 2 * chunks {
        var highest = NO_SCORE;
        for (var other = 0u; other < slots; other++) { highest = max(highest, all_statistics[other].x); }
        var total = 0.0;
        var sums = vec4f(0);
        for (var other = 0u; other < slots; other++) {
            let weight = exp(all_statistics[other].x - highest);
            total += weight * all_statistics[other].y;
            sums += weight * all_sums[2 * other * chunks + thread];
        }
        y[first + thread] = sums;
        if thread == 0 { y[first + 2 * chunks] = vec4f(highest, total, 0, 0); }
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let head = workgroup_index(grid) % params.heads;
    let part = workgroup_index(grid) / params.heads;
    let key_head = head / (params.heads / params.key_heads);
    let first = part_index(head, part, params.splits, 2 * head_chunks());
    if part <= min(params.splits, div_ceil(first_position(), TILE_KEYS)) {
        if thread < 8 * head_chunks() {
            var loaded = vec3f(load_rotated(head, 0, thread), 0, 0);
            if part == 0 {
                loaded.y = load_rotated(params.heads + key_head, 0, thread);
                loaded.z = load_new(params.heads + params.key_heads + key_head, 0, thread);
            }
            heads[thread] = loaded.x;
            heads[WORKGROUP + thread] = loaded.y;
            heads[2 * WORKGROUP + thread] = loaded.z;
        }
        workgroupBarrier();
        if part > 0 {
            attend_to_earlier(key_head, part - 1, first, thread);
        } else if thread < head_chunks() {
            attend_to_new(head, key_head, first, thread);
        }
    }
}
