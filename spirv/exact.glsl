// Quantizes a float to the same byte on every device. The WGSL version, wgsl/exact.wgsl, explains the method.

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

uint quantize_i8(float value, Encoding encoding) {
    float quotient = clamp(value / encoding.scale, -512.0, 512.0);
    bool near_tie = abs(fract(quotient) - 0.5) < abs(quotient) * (1.0 / 524288.0);
    bool ordinary = (floatBitsToUint(value) & 0x7fffffffu) < 0x7f800000u && floatBitsToUint(encoding.scale) - (27u << 23) < (200u << 23);
    [[dont_flatten]] if (near_tie || !ordinary) quotient = byte_quotient(value, encoding.scale);
    return clamp(int(roundEven(quotient)) + encoding.zero, -128, 127) & 0xff;
}
