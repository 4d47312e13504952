// What convolutions and matrix products share: parameters, a workgroup's tile and its prefetched chunks. The WGSL versions
// in wgsl/gemm/ explain the fields and the arithmetic.
//
// The kernel declares THREADS, TILE_M, TILE_N, CHUNKS and TOTALS before it includes this file, which goes on to include
// the loads and the epilogue.

#include "common.glsl"
#include "curves.glsl"
#include "exact.glsl"

layout(constant_id = 20) const uint ASYMMETRIC = 0;
layout(constant_id = 22) const uint Y_TYPE = 2;
layout(constant_id = 23) const uint POST_OP = 0;
const uint ADD_RESIDUAL = 1, QUANTIZE_FLOATS = 2, APPLY_GATE = 3;

#ifdef HALVES
const bool FLOATS = true;
#else
const bool FLOATS = false;
#endif
const uint CHUNK_TERMS = FLOATS ? 8 : 16;
// Whether the inputs are f16 and the weights Q8. A chunk of weights is then eight bytes, which are converted to f16.
layout(constant_id = 24) const uint WIDEN_WEIGHTS = 0;

layout(constant_id = 120) const uint IN_PITCH = GENERIC;
layout(constant_id = 121) const uint BLOCK_INPUTS = GENERIC;
layout(constant_id = 122) const uint BLOCK_OUTPUTS = GENERIC;
layout(constant_id = 123) const uint OUT_CHANNELS = GENERIC;
layout(constant_id = 124) const uint OUT_PITCH = GENERIC;
layout(constant_id = 125) const uint OUT_START = GENERIC;
layout(constant_id = 126) const uint MATRIX_ROWS = GENERIC;
layout(constant_id = 127) const uint SPLITS = GENERIC;
const uint LOOKS_UP = 1u << 30, BROADCASTS_RESIDUAL = 1u << 29, DYNAMIC_INPUT = 1u << 28, ROW_SCALES = 1u << 27, BATCHED = 1u << 26;
const uint BOUNDED = 1u << 25;

struct Gemm {
    uint in_pitch;
    uint block_inputs;
    uint block_outputs;
    uint out_channels;
    uint out_pitch;
    uint out_start;
    uint matrix_rows;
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

struct Gate {
    vec3 terms;
    uint curve;
};

const uint NORMAL_CURVE = 0, SIGMOID_CURVE = 1;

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
    Gate gate;
    Channels quads[];
} table;

const uint COLUMNS = TILE_N / 4;
const uint LOAD_STRIDE = THREADS / CHUNKS;
const uint INPUT_LOADS = (TILE_M + LOAD_STRIDE - 1) / LOAD_STRIDE;
const uint WEIGHT_LOADS = (TILE_N + LOAD_STRIDE - 1) / LOAD_STRIDE;
const uint NO_ROW = 0xffffffffu;

// The parameters and their flags, with whatever is specialized folded in.
Gemm g;
uint flags;

bool has_flag(uint flag) { return (flags & flag) != 0; }

// A workgroup's share of the problem.
struct Work {
    uint first_row;
    uint end_row;
    uint matrix;
    uint block;
    uint first_quad;
    uint end_quad;
    uint split;
    uint first_step;
    uint end_step;
    // The chunks in a whole sum.
    uint depth;
} work;

// An invocation loads one chunk of every LOAD_STRIDE-th row of both tiles.
uint load_chunk() { return gl_LocalInvocationIndex % CHUNKS; }

uint load_row(uint i) {
    uint row = gl_LocalInvocationIndex / CHUNKS;
    // The hardware serves the 16-byte stores of eight invocations together. Where those span several rows, this
    // permutes the rows so that they fall on different banks of workgroup memory.
    if (CHUNKS < 8 && LOAD_STRIDE % 8 == 0) row = (row & ~7u) + row * CHUNKS % 8 + row % 8 * CHUNKS / 8;
    return row + i * LOAD_STRIDE;
}

// Rows and channels past the edge of the problem load the last one again. Their sums are never stored.
uint input_row(uint i) { return min(work.first_row + load_row(i), work.end_row - 1); }
uint load_channel(uint i) { return min(work.first_quad * 4 + load_row(i), g.out_channels - 1); }

// The chunk of the sum that an invocation loads next.
uint next_chunk;

bool is_in_sum() { return (work.depth % CHUNKS == 0 && g.splits == 1) || next_chunk < work.depth; }

// An invocation's prefetched chunks of the next step.
uvec4 next_inputs[INPUT_LOADS];
uvec4 next_weights[WEIGHT_LOADS];

// Prefetches the weights of load `i` from chunk `at` of the buffer.
void fetch_weights(uint i, uint at) {
    if (WIDEN_WEIGHTS == 0) next_weights[i] = weights[at];
    else next_weights[i].xy = short_weights[at];
}

// `weight_chunk` finds the zero point of Q8 weights in the word after them.
void fetch_zero_point(uint i) {
    if (WIDEN_WEIGHTS != 0) next_weights[i].z = table.quads[load_channel(i) / 4].weight_zero[load_channel(i) % 4];
}

// Q8 weights are converted to f16 here rather than in `fetch`, where the conversion would stall on the load.
uvec4 weight_chunk(uint i) {
    if (WIDEN_WEIGHTS == 0) return next_weights[i];
    ivec4 loaded = ivec4(next_weights[i]), shifts = ivec4(24, 16, 8, 0);
    vec4 low = (loaded.xxxx << shifts >> 24) - loaded.z, high = (loaded.yyyy << shifts >> 24) - loaded.z;
    return uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
}

// Either file declares `params`, HAS_ROW_SCALES and these functions:
//
//   row_count, depth_chunks, output_row, residual_pitch, input_entry    as in WGSL
//   load_geometry   folds whatever is specialized into the rest of the parameters
//   find_anchors    locates the rows that the invocation loads
//   aim             computes the indices of a step's loads; it reads no memory, so the step may lie past the end
//   fetch           issues those loads, with a given value for padding. Past the end of the sum the weights are zero.
//   pad             replaces the padding of the loaded inputs
#ifdef MATMUL
#include "matmul.glsl"
#else
#include "conv.glsl"
#endif

void find_work() {
    Gemm pushed = params.gemm;
    flags = known(SPLITS, pushed.splits);
    g = Gemm(
        known(IN_PITCH, pushed.in_pitch),
        known(BLOCK_INPUTS, pushed.block_inputs),
        known(BLOCK_OUTPUTS, pushed.block_outputs),
        known(OUT_CHANNELS, pushed.out_channels),
        known(OUT_PITCH, pushed.out_pitch),
        known(OUT_START, pushed.out_start),
        known(MATRIX_ROWS, pushed.matrix_rows),
        flags % BOUNDED);
    load_geometry();

    uint index = workgroup_index();
    uint out_quads = div_ceil(g.out_channels, 4);
    uint block_tiles = div_ceil(g.block_outputs, COLUMNS);
    uint column_tiles = div_ceil(out_quads, g.block_outputs) * block_tiles;
    uint band = index / column_tiles / g.splits;
    work.first_row = band * TILE_M;
    work.end_row = row_count();
    work.matrix = 0;
    if (has_flag(BATCHED)) {
        uint bands = div_ceil(g.matrix_rows, TILE_M);
        work.matrix = min(band / bands, row_count() / g.matrix_rows - 1);
        work.first_row = work.matrix * g.matrix_rows + (band - work.matrix * bands) * TILE_M;
        work.end_row = (work.matrix + 1) * g.matrix_rows;
    }
    work.block = index % column_tiles / block_tiles;
    work.first_quad = work.block * g.block_outputs + index % block_tiles * COLUMNS;
    work.end_quad = min((work.block + 1) * g.block_outputs, out_quads);
    work.split = index / column_tiles % g.splits;
    work.depth = depth_chunks();
    uint steps = div_ceil(work.depth, CHUNKS), each = div_ceil(steps, g.splits);
    work.first_step = min(work.split * each, steps);
    work.end_step = min((work.split + 1) * each, steps);
    find_anchors();
}

#include "epilogue.glsl"
