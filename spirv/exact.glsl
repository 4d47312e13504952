// Quantizes a float to the same byte on every device. The WGSL version, wgsl/exact.wgsl, explains the method.
// It also has a shortcut for ties, where this one always divides.

struct Encoding {
    float scale;
    int zero;
};

// The mantissa of a finite float that is not zero, with bit 23 set, and its power of two.
ivec2 split(float value) {
    int bits = floatBitsToInt(value) & 0x7fffffff, biased = bits >> 23;
    int mantissa = (bits & 0x7fffff) | (biased > 0 ? 0x800000 : 0), shift = 23 - findMSB(mantissa);
    return ivec2(mantissa << shift, max(biased, 1) - 150 - shift);
}

// IEEE 754's a / b, as far as that matters once it is rounded and clamped to 512. NaN gives 0.
float byte_quotient(float a, float b) {
    uvec2 sizes = floatBitsToUint(vec2(a, b)) & 0x7fffffffu;
    float sign = (floatBitsToInt(a) ^ floatBitsToInt(b)) < 0 ? -1.0 : 1.0;
    if (sizes.x == 0 || sizes.x > 0x7f800000u || sizes.y >= 0x7f800000u) return 0.0;
    if (sizes.x == 0x7f800000u || sizes.y == 0) return sign * 512.0;

    ivec2 p = split(a), q = split(b);
    uint quotient = 0, rest = p.x;
    [[unroll]] for (int digit = 0; digit < 4; digit++) {
        quotient = (quotient << 7) + (rest << 7) / q.x;
        rest = (rest << 7) % q.x;
    }
    // The conversion rounds half to even. A nonzero remainder sets a sticky bit, so that an inexact quotient is no
    // tie.
    return sign * min(ldexp(float(quotient | uint(rest != 0)), clamp(p.y - q.y, -20, 20) - 28), 512.0);
}

const float ROUNDER = 12582912.0;
const int ROUNDER_BITS = 0x4b400000;

// Four packed bytes.
uint quantize_quad(vec4 four, Encoding encoding) {
    vec2 inverses = 1.0 / encoding.scale * (1.0 + vec2(-1.0, 1.0) / 1048576.0);
    ivec4 low = floatBitsToInt(four * inverses.x + ROUNDER), high = floatBitsToInt(four * inverses.y + ROUNDER);
    ivec4 doubts = (low ^ high) | (low ^ ROUNDER_BITS) >> 23, steps = low - ROUNDER_BITS;
    bool ordinary = floatBitsToUint(encoding.scale) - (27u << 23) < (200u << 23);
    [[dont_flatten]] if ((doubts.x | doubts.y | doubts.z | doubts.w) != 0 || !ordinary) {
        for (uint lane = 0; lane < 4; lane++) steps[lane] = int(roundEven(byte_quotient(four[lane], encoding.scale)));
    }
    uvec4 bytes = uvec4(clamp(steps + encoding.zero, -128, 127) & 0xff) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}
