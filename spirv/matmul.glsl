// The loads of a matrix product, for gemm.glsl. The WGSL version in wgsl/matmul/ explains the fields.

layout(constant_id = 21) const uint IRREGULAR = 0;
layout(constant_id = 100) const uint COLUMN_STRIDE = GENERIC;
layout(constant_id = 101) const uint GATHERED = GENERIC;
layout(constant_id = 102) const uint BATCH = GENERIC;
const uint NO_BATCH = 0, BATCH_OF_MATRICES = 1;
const uint LEFT = 1, RIGHT = 2;

struct Sides {
    uvec3 sizes;
    uint rows;
    uvec4 left;
    uvec4 right;
    uint column_stride;
    uint left_step;
    uint right_step;
    uint gathered;
    uint entries;
    uint batch;
};

struct Params {
    Sides sides;
    Gemm gemm;
};

#define PARAMS_BINDING 6
#include "params.glsl"

layout(binding = 1) readonly buffer WeightWords { uint weight_words[]; };

Sides sides;

void load_geometry() {
    sides = params.sides;
    sides.column_stride = known(COLUMN_STRIDE, sides.column_stride);
    sides.gathered = IRREGULAR != 0 ? known(GATHERED, sides.gathered) : 0;
    sides.batch = known(BATCH, sides.batch);
}

uint row_count() { return sides.rows; }
uint depth_chunks() { return div_ceil(g.block_inputs, CHUNK_TERMS); }
uint output_row(uint row) { return row; }
uint residual_pitch() { return g.out_pitch; }
uint input_entry(uint row) { return row % sides.entries; }
const bool HAS_ROW_SCALES = IRREGULAR != 0;

// The index of the first element of each row and column that the invocation loads.
uint row_starts[INPUT_LOADS], column_starts[WEIGHT_LOADS];

void find_anchors() {
    uint right_start = sides.right.w;
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) row_starts[i] = sides.left.w + input_row(i) * g.in_pitch;
    if (sides.batch == BATCH_OF_MATRICES) {
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) row_starts[i] += work.matrix * (sides.left.x - g.matrix_rows * g.in_pitch);
        right_start += work.matrix * sides.right.x;
    } else if (sides.batch != NO_BATCH) {
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            uvec4 offsets = unflatten(input_row(i), sides.sizes) * uvec4(g.in_pitch, sides.left.xyz);
            row_starts[i] = sides.left.w + offsets.x + offsets.y + offsets.z + offsets.w;
        }
        uvec3 offsets = unflatten(work.matrix * g.matrix_rows, sides.sizes).yzw * sides.right.xyz;
        right_start += offsets.x + offsets.y + offsets.z;
    }
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) column_starts[i] = right_start + load_channel(i) * sides.column_stride;
}

void aim(uint step) { next_chunk = step * CHUNKS + load_chunk(); }

void pad(uint padding) {}

// The bits of one of a side's elements.
uint width_of(uint side) { return FLOATS && (side == LEFT || WIDEN_WEIGHTS == 0) ? 16 : 8; }

// The next chunk of the sum that starts at `start`. Terms past its end repeat the last.
uvec4 gather(uint side, uint start) {
    uint width = width_of(side), per_word = 32 / width;
    uvec4 words = uvec4(0);
    [[unroll]] for (uint i = 0; i < CHUNK_TERMS; i++) {
        uint at = start + min(next_chunk * CHUNK_TERMS + i, g.block_inputs - 1) * (side == LEFT ? sides.left_step : sides.right_step);
        uint word = side == LEFT ? x_words[at / per_word] : weight_words[at / per_word];
        words[i / per_word] |= bitfieldExtract(word, int(at % per_word * width), int(width)) << (i % per_word * width);
    }
    return words;
}

// The bits of the next chunk that lie within the sum.
uvec4 mask_of(uint side) {
    if (IRREGULAR == 0 || g.block_inputs % CHUNK_TERMS == 0) return uvec4(0xffffffffu);
    uint bits = min(g.block_inputs - next_chunk * CHUNK_TERMS, CHUNK_TERMS) * width_of(side);
    uvec4 partial = mix(uvec4(0), uvec4((1u << bits % 32) - 1), equal(uvec4(0, 1, 2, 3), uvec4(bits / 32)));
    return mix(partial, uvec4(0xffffffffu), lessThan(uvec4(0, 1, 2, 3), uvec4(bits / 32)));
}

void fetch(uint padding) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] = uvec4(0);
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) next_weights[i] = uvec4(0);
    if (is_in_sum()) {
        if ((sides.gathered & LEFT) != 0) {
            [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] = gather(LEFT, row_starts[i]);
        } else {
            [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] = x_chunks[row_starts[i] / CHUNK_TERMS + next_chunk];
        }
        if ((sides.gathered & RIGHT) != 0) {
            [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) next_weights[i] = gather(RIGHT, column_starts[i]);
        } else {
            [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) fetch_weights(i, column_starts[i] / CHUNK_TERMS + next_chunk);
        }
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] &= mask_of(LEFT);
        [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
            next_weights[i] &= mask_of(RIGHT);
            fetch_zero_point(i);
        }
    }
}
