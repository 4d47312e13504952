// The loads of a convolution, for gemm.glsl. The WGSL version in wgsl/conv/ explains the chunks and the phases.

#include "window.glsl"

layout(constant_id = 21) const uint NARROW = 0;
layout(constant_id = 25) const uint PHASED = 0;
layout(constant_id = 26) const uint NARROW_TRANSPOSED = 0;

struct Params {
    Window window;
    Gemm gemm;
};

#define PARAMS_BINDING 6
#include "params.glsl"

Window w;
// The phases along each axis, and the taps that one row sums.
uvec3 periods, row_kernel;
// The chunks in a block of one pixel, and in a kernel row.
uint block_chunks, row_chunks;

void load_geometry() {
    w = specialize(params.window);
    // A narrow chunk locates four taps. With code for both directions, its generic pipeline takes nearly twice as long to compile.
    if (NARROW != 0) w.transposed = NARROW_TRANSPOSED;
    periods = uvec3(1);
    row_kernel = w.kernel;
    if (PHASED != 0) {
        periods = mix(uvec3(1), mix(uvec3(1), w.stride, lessThanEqual(w.stride, w.kernel)), equal(w.dilation, uvec3(1)));
        row_kernel = (w.kernel + periods - 1) / periods;
    }
    block_chunks = div_ceil(g.block_inputs, CHUNK_TERMS);
    row_chunks = NARROW != 0 ? div_ceil(row_kernel.x, 4) : row_kernel.x * block_chunks;
}

uint row_count() { return w.pixels; }
uint depth_chunks() { return row_chunks * row_kernel.y * row_kernel.z; }
uint input_entry(uint row) { return 0; }
const bool HAS_ROW_SCALES = false;

uint residual_pitch() {
    uint quads = div_ceil(g.out_channels, 4);
    return Y_TYPE == I8 && quads > 1 ? div_ceil(quads, 4) * 4 : quads;
}

// If PHASED: the position in the output of one of the workgroup's rows, and its image.
uvec4 place_in_phase(uint row) {
    uvec4 place = unflatten(row - work.matrix * g.matrix_rows, (w.out_size + periods - 1) / periods);
    return uvec4(place.xyz * periods + unflatten(work.matrix, periods).xyz, place.w);
}

uint output_row(uint row) {
    if (PHASED == 0) return row;
    uvec4 place = place_in_phase(row);
    return within(place.xyz, w.out_size) ? place.w * w.out_size.x * w.out_size.y * w.out_size.z + flatten(place.xyz, w.out_size) : NO_ROW;
}

Anchor anchors[INPUT_LOADS];
// The first tap of the workgroup's phase.
uvec3 first_tap;

void find_anchors() {
    first_tap = uvec3(0);
    if (PHASED != 0) {
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) anchors[i] = anchor_at(w, place_in_phase(input_row(i)));
        first_tap = periods - 1 - (unflatten(work.matrix, periods).xyz - w.pad + w.kernel * periods - 1) % periods;
    } else {
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) anchors[i] = anchor_at(w, place_of_pixel(w, input_row(i)));
    }
}

// The indices in the input of the next loads. A NARROW chunk has four.
uvec4 places[INPUT_LOADS];
const uint OUTSIDE = 0xffffffffu;

void aim(uint step) {
    next_chunk = step * CHUNKS + load_chunk();
    if (NARROW != 0) {
        uvec3 first = unflatten(next_chunk, uvec3(row_chunks, row_kernel.yz)).xyz;
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            [[unroll]] for (uint lane = 0; lane < 4; lane++) {
                Tap tap = locate(w, anchors[i], uvec3(first.x * 4 + lane, first.yz));
                places[i][lane] = tap.inside ? tap.pixel : OUTSIDE;
            }
        }
    } else {
        // If no step straddles two taps, the tap is uniform across the workgroup and is computed from the step alone.
        bool aligned = block_chunks % CHUNKS == 0;
        uint tap_index = (aligned ? step * CHUNKS : next_chunk) / block_chunks;
        uvec3 position = first_tap + unflatten(tap_index, row_kernel).xyz * periods;
        uint chunk = work.block * block_chunks + next_chunk - tap_index * block_chunks;
        // Weights that stand for zero cancel any integer input, but 0 * infinity is NaN.
        bool has_weights = !FLOATS || (is_in_sum() && (PHASED == 0 || within(position, w.kernel)));
        bool wanted = (g.in_pitch % block_chunks == 0 || chunk < g.in_pitch) && has_weights;
        [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
            Tap tap = locate(w, anchors[i], position);
            places[i] = uvec4(tap.inside && wanted ? tap.pixel * g.in_pitch + chunk : OUTSIDE);
        }
    }
}

void pad(uint padding) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) next_inputs[i] = mix(next_inputs[i], uvec4(padding), equal(places[i], uvec4(OUTSIDE)));
}

void fetch(uint padding) {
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
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        next_weights[i] = uvec4(0);
        if (is_in_sum()) {
            fetch_weights(i, (work.matrix * g.out_channels + load_channel(i)) * work.depth + next_chunk);
            fetch_zero_point(i);
        }
    }
}
