// What both Q8 convolution kernels share: parameters, a workgroup's place, the loads and the epilogue.
// The files in wgsl/conv/ are its twins, and explain the fields and the arithmetic.
//
// The kernel declares THREADS, TILE_M, TILE_N, CHUNKS and TOTALS before it includes this file.

#include "window.glsl"

layout(constant_id = 20) const uint WINDOW_SUMS = 0;
layout(constant_id = 21) const uint NARROW = 0;
layout(constant_id = 22) const uint Y_TYPE = 2;
const uint F32 = 0, F16 = 1, I8 = 2, I32 = 3;

layout(constant_id = 120) const uint IN_PITCH = GENERIC;
layout(constant_id = 121) const uint OUT_PITCH = GENERIC;
layout(constant_id = 122) const uint OUT_CHANNELS = GENERIC;
layout(constant_id = 123) const uint BLOCK_CHUNKS = GENERIC;
layout(constant_id = 124) const uint BLOCK_QUADS = GENERIC;
layout(constant_id = 125) const uint GROUP_IN = GENERIC;
layout(constant_id = 126) const uint GROUP_OUT = GENERIC;
layout(constant_id = 127) const uint SPLITS = GENERIC;

struct Params {
    Window window;
    uint in_pitch;
    uint out_pitch;
    uint out_channels;
    uint block_chunks;
    uint block_quads;
    uint group_in;
    uint group_out;
    uint splits;
};

struct Channels {
    ivec4 offset;
    vec4 scale;
    ivec4 large_bias;
    vec4 float_bias;
    ivec4 weight_zero;
};

#ifdef PARAMS_IN_UNIFORM_BUFFER
layout(binding = 5) uniform ParamsBlock { Params params; };
#else
layout(push_constant) uniform ParamsBlock { Params params; };
#endif

layout(binding = 0) readonly buffer InputChunks { uvec4 x_chunks[]; };
layout(binding = 0) readonly buffer InputWords { uint x_words[]; };
layout(binding = 1) readonly buffer Weights { uvec4 weights[]; };
layout(binding = 2) readonly buffer Table {
    float byte_low;
    float byte_high;
    uint byte_offset;
    uint padding;
    vec2 float_bounds;
    ivec2 integer_bounds;
    Channels quads[];
} table;
layout(binding = 3) readonly buffer WindowSums { int window_sums[]; };
layout(binding = 4) writeonly buffer OutputBytes { int y_bytes[]; };
layout(binding = 4) writeonly buffer OutputHalves { ivec2 y_halves[]; };
layout(binding = 4) writeonly buffer OutputWords { ivec4 y_words[]; };

const uint COLUMNS = TILE_N / 4;
const uint LOAD_STRIDE = THREADS / CHUNKS;
const uint INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const uint WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

// The geometry, with whatever is specialized folded in.
Params geometry() {
    return Params(
        specialize(params.window),
        known(IN_PITCH, params.in_pitch),
        known(OUT_PITCH, params.out_pitch),
        known(OUT_CHANNELS, params.out_channels),
        known(BLOCK_CHUNKS, params.block_chunks),
        known(BLOCK_QUADS, params.block_quads),
        known(GROUP_IN, params.group_in),
        known(GROUP_OUT, params.group_out),
        known(SPLITS, params.splits));
}

// A workgroup's share of the problem.
struct Work {
    uint first_pixel;
    uint block;
    uint first_quad;
    uint end_quad;
    uint split;
    uint first_step;
    uint end_step;
    // Chunks in a kernel row, and in a whole sum.
    uint row_chunks;
    uint depth;
};

Work find_work(Params g) {
    uint index = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint out_quads = div_ceil(g.out_channels, 4);
    uint block_tiles = div_ceil(g.block_quads, COLUMNS);
    uint column_tiles = div_ceil(out_quads, g.block_quads) * block_tiles;

    Work work;
    work.first_pixel = index / column_tiles / g.splits * TILE_M;
    work.block = index % column_tiles / block_tiles;
    work.first_quad = work.block * g.block_quads + index % block_tiles * COLUMNS;
    work.end_quad = min((work.block + 1) * g.block_quads, out_quads);
    work.split = index / column_tiles % g.splits;
    work.row_chunks = NARROW != 0 ? div_ceil(g.window.kernel.x, 4) : g.window.kernel.x * g.block_chunks;
    work.depth = work.row_chunks * g.window.kernel.y * g.window.kernel.z;
    uint steps = div_ceil(work.depth, CHUNKS), each = div_ceil(steps, g.splits);
    work.first_step = min(work.split * each, steps);
    work.end_step = min((work.split + 1) * each, steps);
    return work;
}

// An invocation loads one chunk of every LOAD_STRIDE-th row of both tiles.
uint load_chunk() { return gl_LocalInvocationIndex % CHUNKS; }

uint load_row(uint i) {
    uint row = gl_LocalInvocationIndex / CHUNKS;
    // Eight invocations write workgroup memory at once. Where that is several rows, rows CHUNKS apart fall
    // on different banks.
    if (CHUNKS < 8 && LOAD_STRIDE % 8 == 0) row = (row & ~7u) + row * CHUNKS % 8 + row % 8 * CHUNKS / 8;
    return row + i * LOAD_STRIDE;
}

Anchor anchors[INPUT_LOADS];

// An invocation's part of the step that is on its way from memory.
uvec4 next_inputs[INPUT_LOADS];
uvec4 next_weights[WEIGHT_LOADS];

// Rows past either edge of the problem load the last row again. Their sums are never stored.
void find_anchors(Params g, Work work) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        anchors[i] = anchor_of(g.window, min(work.first_pixel + load_row(i), g.window.pixels - 1));
    }
}

// Starts the loads of one step.
void fetch(Params g, Work work, uint step, uint padding) {
    uint k = step * CHUNKS + load_chunk();
    bool in_sum = (work.depth % CHUNKS == 0 && g.splits == 1) || k < work.depth;

    if (NARROW != 0) {
        uvec3 first = unflatten(k, uvec3(work.row_chunks, g.window.kernel.yz)).xyz;
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            [[unroll]] for (uint lane = 0; lane < 4; lane++) {
                Tap tap = locate(g.window, anchors[i], uvec3(first.x * 4 + lane, first.yz));
                next_inputs[i][lane] = padding;
                if (tap.inside) next_inputs[i][lane] = x_words[tap.pixel];
            }
        }
    } else {
        // Where no step straddles two taps, the whole workgroup is on the same one.
        bool aligned = g.block_chunks % CHUNKS == 0;
        uint tap_index = (aligned ? step * CHUNKS : k) / g.block_chunks;
        uvec3 position = unflatten(tap_index, g.window.kernel).xyz;
        uint chunk = work.block * g.block_chunks + k - tap_index * g.block_chunks;
        bool in_pixel = g.in_pitch % g.block_chunks == 0 || chunk < g.in_pitch;
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            Tap tap = locate(g.window, anchors[i], position);
            next_inputs[i] = uvec4(padding);
            if (tap.inside && in_pixel) next_inputs[i] = x_chunks[tap.pixel * g.in_pitch + chunk];
        }
    }
    // Zero weights cancel whatever the inputs hold past the end of the sum.
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        uint channel = min(work.first_quad * 4 + load_row(i), g.out_channels - 1);
        next_weights[i] = uvec4(0);
        if (in_sum) next_weights[i] = weights[channel * work.depth + k];
    }
}

// All that the epilogue of one output quad reads from the table.
struct Epilogue {
    Channels channels;
    bool saturates;
    vec2 byte_bounds;
    uint byte_offset;
};

Epilogue load_epilogue(uint quad) {
    Channels channels = table.quads[quad];
    return Epilogue(channels, channels.large_bias != ivec4(0), vec2(table.byte_low, table.byte_high), table.byte_offset);
}

uint requantize(ivec4 sums, Epilogue e) {
    const float ROUNDER = 12582912.0;
    precise vec4 rounded = clamp(vec4(sums) * e.channels.scale, e.byte_bounds.x, e.byte_bounds.y) + ROUNDER;
    uvec4 bits = floatBitsToUint(rounded);
    return (e.byte_offset + bits.x + (bits.y << 8) + (bits.z << 16) + (bits.w << 24)) ^ 0x80808080u;
}

// The words of an output quad, from the first on.
ivec4 encode(ivec4 sums, Epilogue e) {
    if (Y_TYPE == I8) return ivec4(requantize(sums, e));
    if (Y_TYPE == I32) return min(max(sums, table.integer_bounds.x), table.integer_bounds.y);
    vec4 real = vec4(sums) * e.channels.scale + e.channels.float_bias;
    real = mix(clamp(real, table.float_bounds.x, table.float_bounds.y), real, isnan(real));
    if (Y_TYPE == F16) return ivec4(packHalf2x16(real.xy), packHalf2x16(real.zw), 0, 0);
    return floatBitsToInt(real);
}

// An invocation's sums, for one quad of channels in each of several pixels.
ivec4 totals[TOTALS];
uint total_pixels[TOTALS];

// Stores those of `totals` that lie within the problem. Each stage runs over all of them without a branch
// in between, so that their latencies overlap.
void store_totals(Params g, Work work, uint quad, Epilogue e) {
    if (g.splits == 1) {
        [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] += e.channels.offset;
        if (WINDOW_SUMS != 0) {
            uint pitch = div_ceil(g.out_channels / g.group_out, 4) * 4;
            uvec4 groups = min(quad * 4 + uvec4(0, 1, 2, 3), g.out_channels - 1) / g.group_out;
            [[unroll]] for (uint i = 0; i < TOTALS; i++) {
                uvec4 at = min(total_pixels[i], g.window.pixels - 1) * pitch + groups;
                totals[i] -= e.channels.weight_zero * ivec4(window_sums[at.x], window_sums[at.y], window_sums[at.z], window_sums[at.w]);
            }
        }
        [[dont_flatten]] if (e.saturates) {
            ivec4 bias = e.channels.large_bias, least = int(0x80000000u) - min(bias, 0), most = 0x7fffffff - max(bias, 0);
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = clamp(totals[i], least, most) + bias;
        }
        [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = encode(totals[i], e);
    }

    uint end_pixel = quad < work.end_quad ? g.window.pixels : 0;
    [[unroll]] for (uint i = 0; i < TOTALS; i++) {
        uint at = (work.split * g.window.pixels + total_pixels[i]) * g.out_pitch + quad;
        if (total_pixels[i] < end_pixel) {
            if (Y_TYPE == I8) y_bytes[at] = totals[i].x;
            else if (Y_TYPE == F16) y_halves[at] = totals[i].xy;
            else y_words[at] = totals[i];
        }
    }
}
