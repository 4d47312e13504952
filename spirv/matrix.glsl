// A tiled product on matrix units.
//
// A workgroup owns TILE_M rows by TILE_N channels, and walks their sums in steps of CHUNKS
// chunks of 16 bytes. A subgroup owns FRAGMENTS_M by FRAGMENTS_N of the hardware's matrices. Where there are
// too few outputs to fill the device, SLICES subgroups own the same ones and divide each step among them.
//
// THREADS assumes the device's largest subgroups. If the driver picks smaller ones, the surplus subgroups
// help to load and store, and multiply nothing.
//
// The operands are bytes, or with HALVES f16 that are summed in f32. The weights may then be Q8 too.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#ifdef HALVES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Element float16_t
#define Sum float
#else
#extension GL_EXT_integer_dot_product : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define Element int8_t
#define Sum int
#define SHARED_LOOKUP
#endif

layout(constant_id = 0) const uint THREADS = 128;
layout(constant_id = 1) const uint TILE_M = 64;
layout(constant_id = 2) const uint TILE_N = 64;
layout(constant_id = 3) const uint CHUNKS = 4;
layout(constant_id = 4) const uint FRAGMENTS_M = 2;
layout(constant_id = 5) const uint FRAGMENTS_N = 2;
layout(constant_id = 6) const uint SLICES = 1;
layout(constant_id = 7) const uint MATRIX_M = 16;
layout(constant_id = 8) const uint MATRIX_N = 16;
// In bytes.
layout(constant_id = 9) const uint MATRIX_K = 32;
layout(constant_id = 10) const uint SURPLUS_SUBGROUPS = 0;
// The length of `scratch`: the larger of one step's operands and the staged sums.
layout(constant_id = 11) const uint SCRATCH_CELLS = 1280;
layout(local_size_x_id = 0) in;

const uint SUBGROUPS_M = TILE_M / (FRAGMENTS_M * MATRIX_M);
const uint SUBGROUPS_N = TILE_N / (FRAGMENTS_N * MATRIX_N);

// The epilogue stages one row of fragments from every subgroup at a time, as [slice][row][quad].
// An invocation then takes one quad of every ROW_STRIDE-th row.
const uint STAGED_ROWS = SUBGROUPS_M * MATRIX_M;
const uint STAGED_PITCH = TILE_N / 4 + 2;
const uint ROW_STRIDE = THREADS / (TILE_N / 4);
const uint TOTALS = (STAGED_ROWS + ROW_STRIDE - 1) / ROW_STRIDE;

#include "gemm.glsl"

// Workgroup memory is counted in cells of 16 bytes. A matrix must start on a cell, so where matrices are
// only 8 bytes deep, a chunk is spread over the first halves of two.
shared uvec4 scratch[SCRATCH_CELLS];
const uint CHUNK_CELLS = MATRIX_K == 8 ? 2 : 1;
const uint MATRIX_CELLS = MATRIX_K * CHUNK_CELLS / 16;

// `scratch` holds one step's operands: the input rows, then the weight rows. A cell of padding per row avoids bank
// conflicts. Double buffering would save a barrier, but lowers occupancy: an H100 behaves as if a multiprocessor had
// only 48 to 64 KiB of workgroup memory, and more resident workgroups are worth up to 1.4x.
const uint ROW_CELLS = CHUNKS * CHUNK_CELLS + 1;
// Matrices along one step, for each slice.
const uint SLICE_DEPTH = CHUNKS * 16 / MATRIX_K / SLICES;
const uint MATRIX_DEPTH = FLOATS ? MATRIX_K / 2 : MATRIX_K;

#define Inputs coopmat<Element, gl_ScopeSubgroup, MATRIX_M, MATRIX_DEPTH, gl_MatrixUseA>
#define Filters coopmat<Element, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<Sum, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

void put(uint row, uvec4 chunk) {
    uint at = row * ROW_CELLS + load_chunk() * CHUNK_CELLS;
    scratch[at] = chunk;
    if (CHUNK_CELLS == 2) scratch[at + 1] = chunk.zwzw;
}

#ifndef HALVES
// If ASYMMETRIC: the sums of the inputs that the invocation has loaded, and those of whole rows. The weights' zero points
// multiply them.
int input_sums[INPUT_LOADS];
shared int row_sums[ASYMMETRIC != 0 ? TILE_M : 1];
// Whether the prefetched chunks lie within the sum.
bool fetched_terms;

void clear_row_sums() {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) input_sums[i] = 0;
    for (uint row = gl_LocalInvocationIndex; row < TILE_M; row += THREADS) row_sums[row] = 0;
}

void sum_inputs() {
    int ones = fetched_terms ? 0x01010101 : 0;
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        [[unroll]] for (uint word = 0; word < 4; word++) input_sums[i] += dotPacked4x8EXT(int(next_inputs[i][word]), ones);
    }
}

void sum_rows() {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        if (load_row(i) < TILE_M) atomicAdd(row_sums[load_row(i)], input_sums[i], gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed);
    }
}

#define IF_ASYMMETRIC(statement) if (ASYMMETRIC != 0) statement
#else
#define IF_ASYMMETRIC(statement)
#endif

void prefetch(uint padding) {
    fetch(padding);
    IF_ASYMMETRIC(fetched_terms = is_in_sum());
}

void stash() {
    IF_ASYMMETRIC(sum_inputs());
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        if (TILE_M % LOAD_STRIDE == 0 || load_row(i) < TILE_M) put(load_row(i), next_inputs[i]);
    }
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        if (TILE_N % LOAD_STRIDE == 0 || load_row(i) < TILE_N) put(TILE_M + load_row(i), weight_chunk(i));
    }
}

// The subgroup's place in the workgroup, and whether it has one.
uint subgroup_m, subgroup_n, slice;
bool multiplies;
Sums sums[FRAGMENTS_M * FRAGMENTS_N];

// One step of one subgroup, whose first rows are at these cells.
void multiply(uint input_cell, uint weight_cell) {
    [[unroll]] for (uint k = 0; k < SLICE_DEPTH; k++) {
        Filters filters[FRAGMENTS_N];
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            uint at = weight_cell + j * MATRIX_N * ROW_CELLS + k * MATRIX_CELLS;
            coopMatLoad(filters[j], scratch, at, ROW_CELLS, gl_CooperativeMatrixLayoutColumnMajor);
        }
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            Inputs x;
            uint at = input_cell + i * MATRIX_M * ROW_CELLS + k * MATRIX_CELLS;
            coopMatLoad(x, scratch, at, ROW_CELLS, gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                sums[i * FRAGMENTS_N + j] = coopMatMulAdd(x, filters[j], sums[i * FRAGMENTS_N + j]);
            }
        }
    }
}

// Weights that are not in the GPU's cache would cost each step a trip to memory. So at the start, all invocations of the grid
// together read one word of every 64 bytes, as far as three words each reach. Returns bits that depend on those loads.
uint touch_weights() {
    uint lines = uint(weights.length()) / 4, invocations = gl_NumWorkGroups.x * gl_NumWorkGroups.y * THREADS, bits = 0;
    [[unroll]] for (uint i = 0; i < 3; i++) {
        uint line = i * invocations + workgroup_index() * THREADS + gl_LocalInvocationIndex;
        if (line < lines) bits |= weights[4 * line].x;
    }
    return bits;
}

// Runs the epilogue on row `i` of every subgroup's fragments.
//
// The layout of a cooperative matrix across invocations is unspecified, so the sums pass through workgroup
// memory. Each invocation then handles one quad of channels, so that the stores coalesce.
void finish_fragments(uint i, uint column, Epilogue epilogue) {
    barrier();
    // `sums` stays in registers only while its indices are constants, which `i` need not be.
    [[unroll]] for (uint k = 0; k < FRAGMENTS_M; k++) {
        if (multiplies && k == i) {
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                uint at = (slice * STAGED_ROWS + subgroup_m * MATRIX_M) * STAGED_PITCH + (subgroup_n * FRAGMENTS_N + j) * MATRIX_N / 4;
                coopMatStore(sums[k * FRAGMENTS_N + j], scratch, at, STAGED_PITCH, gl_CooperativeMatrixLayoutRowMajor);
            }
        }
    }
    barrier();
    [[unroll]] for (uint t = 0; t < TOTALS; t++) {
        uint row = t * ROW_STRIDE + gl_LocalInvocationIndex / COLUMNS;
        uint at = row % STAGED_ROWS * STAGED_PITCH + column;
        uvec4 total = scratch[at];
        [[unroll]] for (uint s = 1; s < SLICES; s++) {
            uvec4 part = scratch[at + s * STAGED_ROWS * STAGED_PITCH];
            total = FLOATS ? floatBitsToUint(uintBitsToFloat(total) + uintBitsToFloat(part)) : total + part;
        }
        totals[t] = ivec4(total);
        uint tile_row = (row / MATRIX_M * FRAGMENTS_M + i) * MATRIX_M + row % MATRIX_M;
        IF_ASYMMETRIC(totals[t] -= epilogue.channels.weight_zero * row_sums[tile_row % TILE_M]);
        total_rows[t] = STAGED_ROWS % ROW_STRIDE != 0 && row >= STAGED_ROWS ? NO_ROW : work.first_row + tile_row;
    }
    store_totals(work.first_quad + column, epilogue);
}

void main() {
    find_work();
    IF_ASYMMETRIC(clear_row_sums());
    uint padding = table.padding;
    uint column = gl_LocalInvocationIndex % COLUMNS, quad = work.first_quad + column;

    subgroup_n = gl_SubgroupID % SUBGROUPS_N;
    subgroup_m = gl_SubgroupID / SUBGROUPS_N % SUBGROUPS_M;
    slice = gl_SubgroupID / (SUBGROUPS_N * SUBGROUPS_M);
    multiplies = SURPLUS_SUBGROUPS == 0 || slice < SLICES;
    uint input_cell = subgroup_m * FRAGMENTS_M * MATRIX_M * ROW_CELLS + slice * SLICE_DEPTH * MATRIX_CELLS;
    uint weight_cell = (TILE_M + subgroup_n * FRAGMENTS_N * MATRIX_N) * ROW_CELLS + slice * SLICE_DEPTH * MATRIX_CELLS;

    [[unroll]] for (uint i = 0; i < FRAGMENTS_M * FRAGMENTS_N; i++) sums[i] = Sums(0);

    // `padding` is still being loaded. So the first fetch fills with 0 rather than wait for it, and `pad` corrects
    // that.
    aim(work.first_step);
    prefetch(0);
    Epilogue epilogue = load_epilogue(quad);
    // Tall tiles are chosen for many rows, where only the first wave finds the weights cold.
    if (TILE_M <= 64 && work.depth > 2 * CHUNKS) next_weights[0].x |= touch_weights() & table.zero;
    pad(padding);
    aim(work.first_step + 1);
    stash();

    // Each iteration multiplies one step, prefetches the next, and computes the indices of the one after. A deeper
    // prefetch gains nothing: NVIDIA's compiler waits for all loads whenever it waits for one.
    [[dont_unroll]] for (uint step = work.first_step + 1; step < work.end_step; step++) {
        prefetch(padding);
        barrier();
        aim(step + 1);
        if (multiplies) multiply(input_cell, weight_cell);
        barrier();
        stash();
    }
    barrier();
    IF_ASYMMETRIC(sum_rows());
    if (multiplies) multiply(input_cell, weight_cell);

    // A long epilogue is faster as a loop than written out, by up to a tenth of a whole model, and a short one slower. NVIDIA's
    // compiler crashes if `only_requantizes` is a `const` of specialization constants.
    const uint QUADS = FRAGMENTS_M * TOTALS;
    bool only_requantizes = Y_TYPE == I8 && POST_OP == 0 && SPLITS != GENERIC && !has_flag(LOOKS_UP);
    if (QUADS > 16 || (!only_requantizes && QUADS >= 8)) {
        [[dont_unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) finish_fragments(i, column, epilogue);
    } else {
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) finish_fragments(i, column, epilogue);
    }
    store_range();
}
