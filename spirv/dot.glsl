// A tiled product of bytes on packed dot products, for Vulkan devices without matrix units.
//
// A workgroup owns TILE_M rows by TILE_N channels, and walks their sums in steps of CHUNKS chunks of 16 bytes. An
// invocation owns ROWS rows by four channels. wgsl/gemm/tiled.wgsl is the WGSL version.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_integer_dot_product : require

layout(constant_id = 0) const uint THREADS = 256;
layout(constant_id = 1) const uint TILE_M = 64;
layout(constant_id = 2) const uint TILE_N = 64;
layout(constant_id = 3) const uint CHUNKS = 4;
layout(constant_id = 4) const uint ROWS = 4;
layout(local_size_x_id = 0) in;
const uint TOTALS = ROWS;

#include "gemm.glsl"

// [chunk][row] and [chunk][channel % 4][channel / 4], padded to spread a row's chunks over the banks.
const uint INPUT_PITCH = TILE_M + 2;
const uint WEIGHT_PITCH = TILE_N + 2;
shared ivec4 input_tile[CHUNKS * INPUT_PITCH];
shared ivec4 weight_tile[CHUNKS * WEIGHT_PITCH];

int accumulate(ivec4 a, ivec4 b, int sum) {
    return sum + dotPacked4x8EXT(a.x, b.x) + dotPacked4x8EXT(a.y, b.y) + dotPacked4x8EXT(a.z, b.z) + dotPacked4x8EXT(a.w, b.w);
}

void main() {
    find_work();
    uint padding = table.padding;
    uint column = gl_LocalInvocationIndex % COLUMNS, row = gl_LocalInvocationIndex / COLUMNS * ROWS;

    // If ASYMMETRIC: the sum of each row's inputs, which the weights' zero points multiply.
    int row_sums[ROWS];
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        totals[i] = ivec4(0);
        row_sums[i] = 0;
    }

    // Software pipelining: each iteration issues the global loads of one step, and multiplies the previous step while
    // they are in flight.
    [[dont_unroll]] for (uint step = work.first_step; step <= work.end_step; step++) {
        aim(step);
        if (step < work.end_step) fetch(padding);
        if (step > work.first_step) {
            [[unroll]] for (uint chunk = 0; chunk < CHUNKS; chunk++) {
                ivec4 filters[4];
                [[unroll]] for (uint lane = 0; lane < 4; lane++) filters[lane] = weight_tile[chunk * WEIGHT_PITCH + lane * COLUMNS + column];
                [[unroll]] for (uint i = 0; i < ROWS; i++) {
                    ivec4 inputs = input_tile[chunk * INPUT_PITCH + row + i];
                    [[unroll]] for (uint lane = 0; lane < 4; lane++) totals[i][lane] = accumulate(inputs, filters[lane], totals[i][lane]);
                    if (ASYMMETRIC != 0) row_sums[i] = accumulate(inputs, ivec4(0x01010101), row_sums[i]);
                }
            }
        }
        if (step < work.end_step) {
            // All invocations must finish reading the tiles before any overwrites them.
            barrier();
            [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
                ivec4 inputs = ASYMMETRIC == 0 || is_in_sum() ? ivec4(next_inputs[i]) : ivec4(0);
                if (load_row(i) < TILE_M) input_tile[load_chunk() * INPUT_PITCH + load_row(i)] = inputs;
            }
            [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
                uint at = load_chunk() * WEIGHT_PITCH + load_row(i) % 4 * COLUMNS + load_row(i) / 4;
                if (load_row(i) < TILE_N) weight_tile[at] = ivec4(next_weights[i]);
            }
            barrier();
        }
    }

    uint quad = work.first_quad + column;
    Epilogue epilogue = load_epilogue(quad);
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        totals[i] -= epilogue.channels.weight_zero * row_sums[i];
        total_rows[i] = work.first_row + row + i;
    }
    store_totals(quad, epilogue);
}
