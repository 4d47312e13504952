// Steps of float functions that need more than 24 bits. They run in integers, so every device gives the same bits.

// The upper word of the 64-bit product.
fn multiply_high(a: u32, b: u32) -> u32 {
    let middle = (a >> 16) * (b & 0xffff) + (((a & 0xffff) * (b & 0xffff)) >> 16);
    let other = (a & 0xffff) * (b >> 16) + (middle & 0xffff);
    return (a >> 16) * (b >> 16) + (middle >> 16) + (other >> 16);
}

// 64-bit values are `vec2u(low word, high word)`.
fn negate_wide(value: vec2u) -> vec2u { return vec2u(~value.x + 1, ~value.y + u32(value.x == 0)); }

fn multiply_wide(value: vec2u, factor: u32) -> vec2u {
    return vec2u(value.x * factor, value.y * factor + multiply_high(value.x, factor));
}

// `count` is at least 1.
fn shift_right_wide(value: vec2u, count: u32) -> vec2u {
    if count >= 64 { return vec2u(0); }
    if count >= 32 { return vec2u(value.y >> (count - 32), 0); }
    return vec2u((value.x >> count) | (value.y << (32 - count)), value.y >> count);
}

// base^exponent, for a positive finite base and 0 < |exponent| < 256. The logarithm keeps 30 bits of fraction, so
// a result that f32 can hold, such as 9^0.5, comes out exactly.
fn fixed_power(base: f32, exponent: f32) -> f32 {
    let b = split(base);
    let e = split(exponent);
    // Loops that start from this are not unrolled. With `params.zero` in its place, FXC ends in an internal error.
    let zero = b.mantissa >> 24;
    // Each squaring of the mantissa, which has 31 bits of fraction, gives one bit of its binary logarithm.
    var mantissa = b.mantissa << 8;
    var fraction = 0u;
    for (var bit = zero; bit < 32; bit++) {
        let square = multiply_high(mantissa, mantissa);
        fraction = (fraction << 1) | (square >> 31);
        mantissa = select(square << 1, square, square >= SIGN_BIT);
    }
    let below_one = b.exponent + 23 < 0;
    let log_base = vec2u(fraction, bitcast<u32>(b.exponent + 23));
    let product = multiply_wide(select(log_base, negate_wide(log_base), below_one), e.mantissa);
    let size = shift_right_wide(product, u32(-e.exponent));
    let log_result = select(size, negate_wide(size), below_one != (exponent < 0));

    // Taylor's series of e^z, where z is the fraction times ln 2.
    let z = multiply_high(log_result.x, 0xb17217f7);
    var sum = SIGN_BIT;
    for (var term = 11 + zero; term > 0; term--) { sum = SIGN_BIT + multiply_high(z, sum) / term; }
    return from_bits(join((sum >> 2) | u32((sum & 3) != 0), bitcast<i32>(log_result.y) - 29));
}

// The bits of 2 / pi, after one word of zeros.
fn two_over_pi(word: u32) -> u32 {
    switch word {
        case 0u { return 0; }
        case 1u { return 0xa2f9836e; }
        case 2u { return 0x4e441529; }
        case 3u { return 0xfc2757d1; }
        case 4u { return 0xf534ddc0; }
        case 5u { return 0xdb629599; }
        default { return 0x3c439041; }
    }
}

// An angle as whole quarter turns, modulo 4, and the radians that remain.
struct Angle {
    quadrant: u32,
    rest: f32,
}

// Payne and Hanek's range reduction, for a finite |x| >= 1. The bits of 2 / pi that would give whole turns are skipped.
fn reduce_large_angle(x: f32) -> Angle {
    let parts = split(x);
    let first = u32(parts.exponent + 30);
    let words = vec3u(two_over_pi(first / 32), two_over_pi(first / 32 + 1), two_over_pi(first / 32 + 2));
    let window = (words.yx << vec2u(first % 32)) | ((words.zy >> vec2u(1)) >> vec2u(31 - first % 32));
    // Quarter turns, with 62 bits of fraction.
    let size = multiply_wide(window, parts.mantissa);
    let turns = select(size, negate_wide(size), x < 0);
    let quadrant = (turns.y + (1u << 29)) >> 30;
    let rest = f32(bitcast<i32>(turns.y - (quadrant << 30))) + f32(turns.x) * 0x1p-32f;
    return Angle(quadrant, rest * (1.5707963267948966 * 0x1p-30));
}

// C's `fmod`, which is exact.
fn float_remainder(a: f32, b: f32) -> f32 {
    if !is_finite(a) || is_nan(b) || magnitude_bits(b) == 0 { return nan(); }
    if magnitude_bits(a) < magnitude_bits(b) { return a; }
    let p = split(a);
    let q = split(b);
    var rest = p.mantissa % q.mantissa;
    for (var left = p.exponent - q.exponent; left > 0; left -= 8) { rest = (rest << u32(min(left, 8))) % q.mantissa; }
    var magnitude = 0u;
    if rest != 0 {
        let shift = countLeadingZeros(rest) - 4;
        magnitude = join(rest << shift, q.exponent - i32(shift));
    }
    return from_bits(magnitude | (bitcast<u32>(a) & SIGN_BIT));
}
