// Turns the sums of a convolution or a matrix product into results, and stores them. wgsl/gemm/common.wgsl is the WGSL version.

layout(binding = 3) readonly buffer InputEncodings { Encoding input_encodings[]; };
#ifdef WITH_RANGE
// The range of the results takes the residual's binding.
#define RANGE_BINDING 4
#include "measure.glsl"

ivec4 residual_at(uint at) { return ivec4(0); }
#else
layout(binding = 4) readonly buffer ResidualBytes { int residual_bytes[]; };
layout(binding = 4) readonly buffer ResidualWords { ivec4 residual_words[]; };

ivec4 residual_at(uint at) { return Y_TYPE == I8 ? ivec4(residual_bytes[at]) : residual_words[at]; }
void measure(vec4 four) {}
void store_range() {}
#endif
layout(binding = 5) writeonly buffer OutputBytes { int y_bytes[]; };
layout(binding = 5) writeonly buffer OutputHalves { ivec2 y_halves[]; };
layout(binding = 5) writeonly buffer OutputWords { ivec4 y_words[]; };

// All that the epilogue of one output quad reads from the table.
struct Epilogue {
    Channels channels;
    bool saturates;
    ByteRange bytes;
    AddPlan addition;
};

// Only sums of bytes that become floats can take the input's encoding at the end.
bool scales_late(uint flag) { return !FLOATS && (Y_TYPE != I8 || POST_OP == QUANTIZE_FLOATS) && has_flag(flag); }

Channels for_input(Channels channels, Encoding encoding) {
    precise vec4 scale = channels.scale * encoding.scale;
    channels.scale = scale;
    channels.offset *= encoding.zero;
    return channels;
}

#ifdef SHARED_LOOKUP
// A byte takes a third of the instructions to find here.
shared uint8_t lookup[Y_TYPE == I8 ? 256 : 1];

uint look_up_byte(uint index) { return lookup[index]; }
#else
uint look_up_byte(uint index) { return table.lookup[index / 4] >> index % 4 * 8 & 0xff; }
#endif

// With SHARED_LOOKUP, a barrier must stand between this and `store_totals`.
Epilogue load_epilogue(uint quad) {
#ifdef SHARED_LOOKUP
    if (Y_TYPE == I8 && has_flag(LOOKS_UP)) {
        [[unroll]] for (uint turn = 0; turn < (256 + THREADS - 1) / THREADS; turn++) {
            uint at = turn * THREADS + gl_LocalInvocationIndex;
            if (at < 256) lookup[at] = uint8_t(table.lookup[at / 4] >> at % 4 * 8);
        }
    }
#endif
    Channels channels = table.quads[work.matrix * div_ceil(g.out_channels, 4) + min(quad, work.end_quad - 1)];
    if (scales_late(DYNAMIC_INPUT)) channels = for_input(channels, input_encodings[0]);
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

vec4 activate(vec4 real, vec2 bounds) { return has_flag(BOUNDED) ? mix(clamp(real, bounds.x, bounds.y), real, are_nan(real)) : real; }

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
    return int(look_up_byte(bytes & 0xff) | look_up_byte(bytes >> 8 & 0xff) << 8 | look_up_byte(bytes >> 16 & 0xff) << 16 | look_up_byte(bytes >> 24) << 24);
}

// The bits of an invocation's sums, for one quad of channels in each of several rows. The weights' zero points have been
// taken off.
ivec4 totals[TOTALS];
uint total_rows[TOTALS];

vec4 gate_argument(vec4 x, vec3 terms) {
    // A term of 0 must not meet an infinity.
    vec4 finite = clamp(x, -3e38, 3e38);
    return fma(fma(terms.z * finite, finite, terms.yyyy), finite, terms.xxxx);
}

// Applies the activation to `totals`, which hold floats by now.
void apply_gate() {
    Gate gate = table.gate;
    vec4 x[TOTALS];
    [[unroll]] for (uint i = 0; i < TOTALS; i++) x[i] = intBitsToFloat(totals[i]);
    [[dont_flatten]] if (gate.curve == NORMAL_CURVE) {
        [[unroll]] for (uint i = 0; i < TOTALS; i++) x[i] *= normal_distribution(gate.terms.y * x[i]);
    } else if (gate.curve == SIGMOID_CURVE) {
        [[unroll]] for (uint i = 0; i < TOTALS; i++) x[i] *= sigmoid(gate_argument(x[i], gate.terms));
    } else {
        [[unroll]] for (uint i = 0; i < TOTALS; i++) x[i] *= clamp(gate_argument(x[i], gate.terms), 0.0, 1.0);
    }
    [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = floatBitsToInt(x[i]);
}

// Stores those of `totals` that lie within the problem. Each stage runs over all of them without a branch
// in between, so that their latencies overlap.
void store_totals(uint quad, Epilogue e) {
    uint out_quads = div_ceil(g.out_channels, 4), end_row = quad < work.end_quad ? work.end_row : 0;
    // The parts of split sums have 32 bits.
    if ((Y_TYPE == I32 || Y_TYPE == F32) && g.splits != 1) {
        [[unroll]] for (uint i = 0; i < TOTALS; i++) {
            if (total_rows[i] < end_row) y_words[(work.split * row_count() + total_rows[i]) * out_quads + quad] = totals[i];
        }
    } else {
        uint rows[TOTALS];
        ivec4 residuals[TOTALS];
        [[unroll]] for (uint i = 0; i < TOTALS; i++) rows[i] = total_rows[i] < end_row ? output_row(total_rows[i]) : NO_ROW;
        [[unroll]] for (uint i = 0; i < TOTALS; i++) {
            uint pitch = Y_TYPE == I8 && has_flag(BROADCASTS_RESIDUAL) ? 0 : residual_pitch();
            uint at = rows[i] == NO_ROW ? 0 : rows[i] * pitch + quad;
            residuals[i] = POST_OP == ADD_RESIDUAL ? residual_at(at) : ivec4(0);
        }
        [[dont_flatten]] if (HAS_ROW_SCALES && scales_late(ROW_SCALES)) {
            [[unroll]] for (uint i = 0; i < TOTALS; i++) {
                Epilogue own = e;
                own.channels = for_input(e.channels, input_encodings[input_entry(total_rows[i])]);
                totals[i] = encode(totals[i] + own.channels.offset, residuals[i], own);
            }
        } else {
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] += FLOATS ? ivec4(0) : e.channels.offset;
            [[dont_flatten]] if (!FLOATS && e.saturates) {
                ivec4 bias = e.channels.large_bias, least = int(0x80000000u) - min(bias, 0), most = 0x7fffffff - max(bias, 0);
                [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = clamp(totals[i], least, most) + bias;
            }
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i] = encode(totals[i], residuals[i], e);
        }
        if (POST_OP == APPLY_GATE) apply_gate();
        [[dont_flatten]] if (Y_TYPE == I8 && has_flag(LOOKS_UP)) {
            [[unroll]] for (uint i = 0; i < TOTALS; i++) totals[i].x = look_up(totals[i].x);
        }

        [[unroll]] for (uint i = 0; i < TOTALS; i++) {
            uint at = rows[i] * g.out_pitch + g.out_start + quad;
            if (rows[i] != NO_ROW) {
                if (Y_TYPE == I8) y_bytes[at] = totals[i].x;
                else if (Y_TYPE == F16) y_halves[at] = totals[i].xy;
                else y_words[at] = totals[i];
                measure(intBitsToFloat(totals[i]));
            }
        }
    }
}
