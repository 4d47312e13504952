// What the convolution kernels share: parameters, a workgroup's tile, the loads and the epilogue. The WGSL versions
// in wgsl/conv/ explain the fields and the arithmetic.
//
// The kernel declares THREADS, TILE_M, TILE_N, CHUNKS and TOTALS before it includes this file.

#include "exact.glsl"
#include "window.glsl"

layout(constant_id = 20) const uint WINDOW_SUMS = 0;
layout(constant_id = 21) const uint NARROW = 0;
layout(constant_id = 22) const uint Y_TYPE = 2;
const uint F32 = 0, F16 = 1, I8 = 2, I32 = 3;
layout(constant_id = 23) const uint POST_OP = 0;
const uint ADD_RESIDUAL = 1, QUANTIZE_FLOATS = 2;

#ifdef HALVES
const bool FLOATS = true;
#else
const bool FLOATS = false;
#endif
// Whether the inputs are f16 and the weights Q8. A chunk of weights is then eight bytes, which are converted to f16.
layout(constant_id = 24) const uint WIDEN_WEIGHTS = 0;

layout(constant_id = 120) const uint IN_PITCH = GENERIC;
layout(constant_id = 121) const uint MATRIX_ROWS = GENERIC;
layout(constant_id = 122) const uint OUT_CHANNELS = GENERIC;
layout(constant_id = 123) const uint BLOCK_CHUNKS = GENERIC;
layout(constant_id = 124) const uint BLOCK_QUADS = GENERIC;
layout(constant_id = 125) const uint GROUP_IN = GENERIC;
layout(constant_id = 126) const uint GROUP_OUT = GENERIC;
layout(constant_id = 127) const uint SPLITS = GENERIC;
const uint LOOKS_UP = 1u << 30, BROADCASTS_RESIDUAL = 1u << 29, DYNAMIC_INPUT = 1u << 28;

struct Params {
    Window window;
    uint in_pitch;
    uint matrix_rows;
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

struct ByteRange {
    float low;
    float high;
    uint offset;
};

struct AddPlan {
    int a_weight;
    int b_weight;
    int offset;
    float multiplier;
    ByteRange range;
};

#ifdef PARAMS_IN_UNIFORM_BUFFER
layout(binding = 6) uniform ParamsBlock { Params params; };
#else
layout(push_constant) uniform ParamsBlock { Params params; };
#endif

layout(binding = 0) readonly buffer InputChunks { uvec4 x_chunks[]; };
layout(binding = 0) readonly buffer InputWords { uint x_words[]; };
layout(binding = 1) readonly buffer Weights { uvec4 weights[]; };
layout(binding = 1) readonly buffer ShortWeights { uvec2 short_weights[]; };
layout(binding = 2) readonly buffer Table {
    uint lookup[64];
    ByteRange bytes;
    uint padding;
    vec2 float_bounds;
    ivec2 integer_bounds;
    AddPlan addition;
    uint zero;
    vec2 sum_bounds;
    Encoding encoding;
    Channels quads[];
} table;
layout(binding = 3) readonly buffer WindowSums { int window_sums[]; };
layout(binding = 4) readonly buffer ResidualBytes { int residual_bytes[]; };
layout(binding = 4) readonly buffer ResidualWords { ivec4 residual_words[]; };
layout(binding = 5) writeonly buffer OutputBytes { int y_bytes[]; };
layout(binding = 5) writeonly buffer OutputHalves { ivec2 y_halves[]; };
layout(binding = 5) writeonly buffer OutputWords { ivec4 y_words[]; };

const uint COLUMNS = TILE_N / 4;
const uint LOAD_STRIDE = THREADS / CHUNKS;
const uint INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const uint WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;

// The geometry, with whatever is specialized folded in.
Params geometry() {
    return Params(
        specialize(params.window),
        known(IN_PITCH, params.in_pitch),
        known(MATRIX_ROWS, params.matrix_rows),
        known(OUT_CHANNELS, params.out_channels),
        known(BLOCK_CHUNKS, params.block_chunks),
        known(BLOCK_QUADS, params.block_quads),
        known(GROUP_IN, params.group_in),
        known(GROUP_OUT, params.group_out),
        known(SPLITS, params.splits) % DYNAMIC_INPUT);
}

bool has_flag(uint flag) { return (known(SPLITS, params.splits) & flag) != 0; }

// A workgroup's share of the problem.
struct Work {
    uint first_pixel;
    uint end_pixel;
    uint matrix;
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

// As in wgsl/common.wgsl.
const uint GRID_WIDTH = 256;

Work find_work(Params g) {
    uint index = gl_WorkGroupID.y * GRID_WIDTH + gl_WorkGroupID.x;
    uint out_quads = div_ceil(g.out_channels, 4);
    uint block_tiles = div_ceil(g.block_quads, COLUMNS);
    uint column_tiles = div_ceil(out_quads, g.block_quads) * block_tiles;

    Work work;
    uint band = index / column_tiles / g.splits;
    work.first_pixel = band * TILE_M;
    work.end_pixel = g.window.pixels;
    work.matrix = 0;
    if (g.matrix_rows != 0) {
        uint bands = div_ceil(g.matrix_rows, TILE_M);
        work.matrix = min(band / bands, g.window.pixels / g.matrix_rows - 1);
        work.first_pixel = work.matrix * g.matrix_rows + (band - work.matrix * bands) * TILE_M;
        work.end_pixel = (work.matrix + 1) * g.matrix_rows;
    }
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
    // The hardware serves the 16-byte stores of eight invocations together. Where those span several rows, this
    // permutes the rows so that they fall on different banks of workgroup memory.
    if (CHUNKS < 8 && LOAD_STRIDE % 8 == 0) row = (row & ~7u) + row * CHUNKS % 8 + row % 8 * CHUNKS / 8;
    return row + i * LOAD_STRIDE;
}

Anchor anchors[INPUT_LOADS];

// An invocation's prefetched chunks of the next step.
uvec4 next_inputs[INPUT_LOADS];
uvec4 next_weights[WEIGHT_LOADS];

// Q8 weights are converted to f16 here rather than in `fetch`, where the conversion would stall on the load.
uvec4 weight_chunk(uint i) {
    if (WIDEN_WEIGHTS == 0) return next_weights[i];
    ivec4 loaded = ivec4(next_weights[i]), shifts = ivec4(24, 16, 8, 0);
    vec4 low = (loaded.xxxx << shifts >> 24) - loaded.z, high = (loaded.yyyy << shifts >> 24) - loaded.z;
    return uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
}

// Rows past either edge of the problem load the last row again. Their sums are never stored.
void find_anchors(Params g, Work work) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        anchors[i] = anchor_of(g.window, min(work.first_pixel + load_row(i), work.end_pixel - 1));
    }
}

// The next loads: their chunk of the sum, and their indices in the input. A NARROW chunk has four indices.
uint next_chunk;
uvec4 places[INPUT_LOADS];
const uint OUTSIDE = 0xffffffffu;

bool is_in_sum(Params g, Work work) { return (work.depth % CHUNKS == 0 && g.splits == 1) || next_chunk < work.depth; }

// Computes the input indices of a step's loads. It reads no memory, so the step may lie past the end.
void aim(Params g, Work work, uint step) {
    next_chunk = step * CHUNKS + load_chunk();
    if (NARROW != 0) {
        uvec3 first = unflatten(next_chunk, uvec3(work.row_chunks, g.window.kernel.yz)).xyz;
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            [[unroll]] for (uint lane = 0; lane < 4; lane++) {
                Tap tap = locate(g.window, anchors[i], uvec3(first.x * 4 + lane, first.yz));
                places[i][lane] = tap.inside ? tap.pixel : OUTSIDE;
            }
        }
    } else {
        // If no step straddles two taps, the tap is uniform across the workgroup and is computed from the step alone.
        bool aligned = g.block_chunks % CHUNKS == 0;
        uint tap_index = (aligned ? step * CHUNKS : next_chunk) / g.block_chunks;
        uvec3 position = unflatten(tap_index, g.window.kernel).xyz;
        uint chunk = work.block * g.block_chunks + next_chunk - tap_index * g.block_chunks;
        bool wanted = (g.in_pitch % g.block_chunks == 0 || chunk < g.in_pitch) && (is_in_sum(g, work) || !FLOATS);
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            Tap tap = locate(g.window, anchors[i], position);
            places[i] = uvec4(tap.inside && wanted ? tap.pixel * g.in_pitch + chunk : OUTSIDE);
        }
    }
}

void pad(uint padding) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] = mix(next_inputs[i], uvec4(padding), equal(places[i], uvec4(OUTSIDE)));
}

// Issues the loads whose indices `aim` computed.
void fetch(Params g, Work work, uint padding) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        next_inputs[i] = uvec4(padding);
        if (NARROW != 0) {
            [[unroll]] for (uint lane = 0; lane < 4; lane++) {
                if (places[i][lane] != OUTSIDE) next_inputs[i][lane] = x_words[places[i][lane]];
            }
        } else if (places[i].x != OUTSIDE) {
            next_inputs[i] = x_chunks[places[i].x];
        }
    }
    bool in_sum = is_in_sum(g, work);
    // Past the end of the sum the weights are zero, which cancels any integer input. `aim` skips float inputs there,
    // since 0 * infinity is NaN.
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        uint channel = min(work.first_quad * 4 + load_row(i), g.out_channels - 1);
        next_weights[i] = uvec4(0);
        uint at = (work.matrix * g.out_channels + channel) * work.depth + next_chunk;
        if (in_sum && WIDEN_WEIGHTS == 0) next_weights[i] = weights[at];
        if (in_sum && WIDEN_WEIGHTS != 0) next_weights[i].xyz = uvec3(short_weights[at], table.quads[channel / 4].weight_zero[channel % 4]);
    }
}

// All that the epilogue of one output quad reads from the table.
struct Epilogue {
    Channels channels;
    bool saturates;
    ByteRange bytes;
    AddPlan addition;
};

Epilogue load_epilogue(Params g, Work work, uint quad) {
    Channels channels = table.quads[work.matrix * div_ceil(g.out_channels, 4) + min(quad, work.end_quad - 1)];
    if (!FLOATS && (Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS) && has_flag(DYNAMIC_INPUT)) {
        precise vec4 scale = channels.scale * intBitsToFloat(window_sums[0]);
        channels.scale = scale;
        channels.offset *= window_sums[1];
    }
    return Epilogue(channels, channels.large_bias != ivec4(0), table.bytes, table.addition);
}

ivec4 rounded_bits(ivec4 sums, vec4 multiplier, ByteRange range) {
    precise vec4 rounded = clamp(vec4(sums) * multiplier, range.low, range.high) + ROUNDER;
    return floatBitsToInt(rounded);
}

uint requantize(ivec4 sums, vec4 multiplier, ByteRange range) {
    ivec4 bits = rounded_bits(sums, multiplier, range);
    return (range.offset + bits.x + (bits.y << 8) + (bits.z << 16) + (bits.w << 24)) ^ 0x80808080u;
}

// Tests the bits, because a driver may assume that no float is NaN and fold `isnan` to false.
bvec4 are_nan(vec4 four) { return greaterThan(floatBitsToUint(four) & 0x7fffffffu, uvec4(0x7f800000u)); }

vec4 activate(vec4 real, vec2 bounds) { return mix(clamp(real, bounds.x, bounds.y), real, are_nan(real)); }

// Returns an output quad as it is stored, in the first one, two or four words. `residual` is in the same form.
ivec4 encode(ivec4 sums, ivec4 residual, Epilogue e) {
    if (Y_TYPE == I32) return min(max(sums, table.integer_bounds.x), table.integer_bounds.y);
    if (Y_TYPE == I8 && POST_OP == 0) return ivec4(requantize(sums, e.channels.scale, e.bytes));
    if (Y_TYPE == I8 && POST_OP == ADD_RESIDUAL) {
        ivec4 own = rounded_bits(sums, e.channels.scale, e.bytes), other = residual.xxxx << ivec4(24, 16, 8, 0) >> 24;
        ivec4 sum = own * e.addition.a_weight + other * e.addition.b_weight + e.addition.offset;
        return ivec4(requantize(sum, vec4(e.addition.multiplier), e.addition.range));
    }

    precise vec4 real = activate((FLOATS ? intBitsToFloat(sums) : vec4(sums)) * e.channels.scale + e.channels.float_bias, table.float_bounds);
    if (POST_OP == ADD_RESIDUAL) real = activate(real + intBitsToFloat(residual), table.sum_bounds);
    if (POST_OP == QUANTIZE_FLOATS) return ivec4(quantize_quad(real, table.encoding));
    if (Y_TYPE == F16) return ivec4(packHalf2x16(real.xy), packHalf2x16(real.zw), 0, 0);
    return floatBitsToInt(real);
}

int look_up(uint bytes) {
    uvec4 at = uvec4(bytes) >> uvec4(2, 10, 18, 26) & 63, shifts = (uvec4(bytes) >> uvec4(0, 8, 16, 24) & 3) * 8;
    uvec4 found = uvec4(table.lookup[at.x], table.lookup[at.y], table.lookup[at.z], table.lookup[at.w]) >> shifts & 0xff;
    return int(found.x | found.y << 8 | found.z << 16 | found.w << 24);
}

// The bits of an invocation's sums, for one quad of channels in each of several pixels.
ivec4 totals[TOTALS];
uint total_pixels[TOTALS];

// Stores those of `totals` that lie within the problem. Each stage runs over all of them without a branch
// in between, so that their latencies overlap.
void store_totals(Params g, Work work, uint quad, Epilogue e) {
    uint out_quads = div_ceil(g.out_channels, 4);
    uint out_pitch = Y_TYPE == I8 && out_quads > 1 ? div_ceil(out_quads, 4) * 4 : out_quads;
    if (g.splits == 1) {
        ivec4 residuals[TOTALS];
        [[unroll]] for (uint i = 0; i < TOTALS; i++) {
            uint pitch = Y_TYPE == I8 && has_flag(BROADCASTS_RESIDUAL) ? 0 : out_pitch;
            uint at = min(total_pixels[i], work.end_pixel - 1) * pitch + min(quad, out_quads - 1);
            residuals[i] = POST_OP != ADD_RESIDUAL ? ivec4(0) : Y_TYPE == I8 ? ivec4(residual_bytes[at]) : residual_words[at];
        }
        [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] += FLOATS ? ivec4(0) : e.channels.offset;
        if (WINDOW_SUMS != 0) {
            uint pitch = div_ceil(g.out_channels / g.group_out, 4) * 4;
            uvec4 groups = min(quad * 4 + uvec4(0, 1, 2, 3), g.out_channels - 1) / g.group_out;
            [[unroll]] for (uint i = 0; i < TOTALS; i++) {
                uvec4 at = min(total_pixels[i], g.window.pixels - 1) * pitch + groups;
                totals[i] -= e.channels.weight_zero * ivec4(window_sums[at.x], window_sums[at.y], window_sums[at.z], window_sums[at.w]);
            }
        }
        [[dont_flatten]] if (!FLOATS && e.saturates) {
            ivec4 bias = e.channels.large_bias, least = int(0x80000000u) - min(bias, 0), most = 0x7fffffff - max(bias, 0);
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = clamp(totals[i], least, most) + bias;
        }
        [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = encode(totals[i], residuals[i], e);
        [[dont_flatten]] if (Y_TYPE == I8 && has_flag(LOOKS_UP)) {
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i].x = look_up(totals[i].x);
        }
    }

    uint end_pixel = quad < work.end_quad ? work.end_pixel : 0;
    [[unroll]] for (uint i = 0; i < TOTALS; i++) {
        uint at = (work.split * g.window.pixels + total_pixels[i]) * out_pitch + quad;
        if (total_pixels[i] < end_pixel) {
            if (Y_TYPE == I8) y_bytes[at] = totals[i].x;
            else if (Y_TYPE == F16) y_halves[at] = totals[i].xy;
            else y_words[at] = totals[i];
        }
    }
}
