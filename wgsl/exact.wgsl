// Arithmetic that gives the same bits on every device.
//
// A GPU's division may be 2.5 ULP off, it may flush subnormals, and its compiler may fuse a multiplication with an
// addition. So scales are combined in integer arithmetic here, and each value of a tensor goes through only one float
// multiplication.

// The magnitude of a finite float that is not zero: mantissa * 2^exponent, with bit 23 of the mantissa set.
struct Parts {
    mantissa: u32,
    exponent: i32,
}

fn split(value: f32) -> Parts {
    let biased = magnitude_bits(value) >> 23;
    let mantissa = (magnitude_bits(value) & 0x7fffff) | select(0u, 0x800000u, biased > 0);
    let shift = countLeadingZeros(mantissa) - 8;
    return Parts(mantissa << shift, i32(max(biased, 1)) - 150 - i32(shift));
}

// The bits of the float nearest to mantissa * 2^exponent, ties to even. The mantissa has 26 to 30 bits, and its
// lowest is a sticky bit: it is set if any discarded bit was.
fn join(mantissa: u32, exponent: i32) -> u32 {
    let top = i32(firstLeadingBit(mantissa));
    let biased = top + exponent + 127;
    let dropped = u32(min(top - 23 + max(1 - biased, 0), 31));
    let kept = mantissa >> dropped;
    let rest = mantissa - (kept << dropped);
    let rounded = kept + u32(rest + (kept & 1) > (1u << (dropped - 1)));
    // The mantissa's top bit adds the missing one to the exponent, as does a carry out of the rounding.
    return min((u32(clamp(biased, 1, 255) - 1) << 23) + rounded, INFINITY_BITS);
}

fn with_sign_of_product(magnitude: u32, a: f32, b: f32) -> f32 {
    return from_bits(magnitude | ((bitcast<u32>(a) ^ bitcast<u32>(b)) & SIGN_BIT));
}

// The result of a product or quotient with an operand that is zero, infinite or NaN. The flags say whether an operand
// forces the result to zero, and whether one forces it to infinity.
fn special(a: f32, b: f32, to_zero: bool, to_infinity: bool) -> f32 {
    if is_nan(a) || is_nan(b) || (to_zero && to_infinity) { return nan(); }
    return with_sign_of_product(select(INFINITY_BITS, 0u, to_zero), a, b);
}

// IEEE 754's a * b.
fn exact_multiply(a: f32, b: f32) -> f32 {
    let to_zero = magnitude_bits(a) == 0 || magnitude_bits(b) == 0;
    let to_infinity = !is_finite(a) || !is_finite(b);
    if to_zero || to_infinity { return special(a, b, to_zero, to_infinity); }

    let p = split(a);
    let q = split(b);
    let high = vec2u(p.mantissa, q.mantissa) >> vec2u(12);
    let low = vec2u(p.mantissa, q.mantissa) & vec2u(0xfff);
    let bottom = low.x * low.y;
    let middle = high.x * low.y + low.x * high.y + (bottom >> 12);
    let inexact = ((bottom & 0xfff) | (middle & 0xff)) != 0;
    let product = (((high.x * high.y) << 4) + (middle >> 8)) | u32(inexact);
    return with_sign_of_product(join(product, p.exponent + q.exponent + 20), a, b);
}

// IEEE 754's a / b.
fn exact_divide(a: f32, b: f32) -> f32 {
    let to_zero = magnitude_bits(a) == 0 || !is_finite(b);
    let to_infinity = !is_finite(a) || magnitude_bits(b) == 0;
    if to_zero || to_infinity { return special(a, b, to_zero, to_infinity); }

    let p = split(a);
    let q = split(b);
    var quotient = 0u;
    var rest = p.mantissa;
    // Long division in base 128, the most that keeps the remainder within a word.
    for (var digit = 0; digit < 4; digit++) {
        quotient = (quotient << 7) + (rest << 7) / q.mantissa;
        rest = (rest << 7) % q.mantissa;
    }
    return with_sign_of_product(join(quotient | u32(rest != 0), p.exponent - q.exponent - 28), a, b);
}

fn saturating_add(a: vec4i, b: vec4i) -> vec4i {
    return clamp(a, I32_MIN - min(b, vec4i(0)), I32_MAX - max(b, vec4i(0))) + b;
}

// Adding 1.5 * 2^23 to a small float leaves it, rounded half to even, in the low bits of the sum.
const ROUNDER = 12582912.0;
const ROUNDER_BITS = 0x4b400000u;

// clamp(round_half_even(value / scale) + zero) with IEEE's quotient, for bytes. NaN gives the zero point.
fn quantize_i8(value: f32, encoding: Encoding) -> i32 {
    return clamp(i32(round(clamp_magnitude(exact_divide(value, encoding.scale), 512.0))) + encoding.zero, -128, 127);
}

// Whether the reciprocal of a scale is far from overflow and underflow. A negative scale counts as unusual too.
fn are_ordinary(scales: vec4f) -> bool { return all(bitcast<vec4u>(scales) - (27u << 23) < vec4u(200u << 23)); }

// For quotients that lie near the half between two whole numbers, whose sum is `odd`: whether IEEE's quotient rounds away
// from zero. The scales are ordinary.
fn rounds_outward(four: vec4f, scales: vec4f, odd: vec4u) -> vec4<bool> {
    let a = bitcast<vec4u>(four) & vec4u(~SIGN_BIT);
    let b = bitcast<vec4u>(scales);
    let dividend = (a & vec4u(0x7fffff)) | vec4u(0x800000);
    let divisor = (b & vec4u(0x7fffff)) | vec4u(0x800000);
    // 4 * divisor * (quotient - half). Both terms wrap, but their difference is small.
    let excess = bitcast<vec4i>((dividend << (((a >> vec4u(23)) + 2 - (b >> vec4u(23))) & vec4u(31))) - 2 * odd * divisor);
    // Within half an ULP of the half, IEEE's quotient is that half, which goes to the even number.
    let is_tie = vec4u(abs(excess)) <= (divisor >> ((countLeadingZeros(odd) - 8) & vec4u(31)));
    return select(excess > vec4i(0), (odd & vec4u(2)) != vec4u(0), is_tie);
}

// `quantize_i8` of each lane, nearly always without a division.
//
// A product with the device's reciprocal is within 4 ULP of IEEE's quotient. So that quotient lies between the products
// with a slightly smaller and a slightly larger reciprocal, and if those round alike, it rounds as they do.
fn quantize_lanes(four: vec4f, scales: vec4f, zeros: vec4i) -> vec4i {
    let inverse = 1 / scales;
    let low = bitcast<vec4u>(four * (inverse * (1 - 0x1p-20)) + ROUNDER);
    let high = bitcast<vec4u>(four * (inverse * (1 + 0x1p-20)) + ROUNDER);
    var rounded = low;
    if any(low != high) {
        let odd = vec4u(abs(bitcast<vec4i>(low + high - 2 * ROUNDER_BITS)));
        rounded = select(low, high, rounds_outward(four, scales, odd));
    }
    // A value that is huge or not finite changes the sum's exponent.
    let doubts = (low ^ vec4u(ROUNDER_BITS)) & vec4u(SIGN_BIT | INFINITY_BITS);
    var bytes = clamp(bitcast<vec4i>(rounded - ROUNDER_BITS) + zeros, vec4i(-128), vec4i(127));
    if (doubts.x | doubts.y | doubts.z | doubts.w) != 0 || !are_ordinary(scales) {
        for (var lane = 0u; lane < 4; lane++) {
            if doubts[lane] != 0 || !are_ordinary(scales) {
                bytes = select(bytes, vec4i(quantize_i8(lane_of(four, lane), Encoding(lane_of(scales, lane), zeros[lane]))), is_lane(lane));
            }
        }
    }
    return bytes;
}

fn quantize_quad(four: vec4f, encoding: Encoding) -> vec4i { return quantize_lanes(four, vec4f(encoding.scale), vec4i(encoding.zero)); }

fn quantize_i32(value: f32, encoding: Encoding) -> i32 {
    return saturating_add(vec4i(to_i32(round(exact_divide(value, encoding.scale)))), vec4i(encoding.zero)).x;
}

// Clamps to `limit` either way, and makes NaN zero. It works on the bits, because under fast math a float operation
// on infinity is undefined.
fn clamp_magnitude(value: f32, limit: f32) -> f32 {
    let magnitude = min(magnitude_bits(value), bitcast<u32>(limit));
    return from_bits(select(magnitude | (bitcast<u32>(value) & SIGN_BIT), 0u, is_nan(value)));
}

// Clamps a multiplier for `requantize` so that no product is infinite or NaN. Finite ones give the same bytes.
fn tame(ratio: f32) -> f32 { return clamp_magnitude(ratio, 512.0); }

// The range of a quantized result, in the form that `requantize` uses.
struct ByteRange {
    // The bounds, less the zero point.
    low: f32,
    high: f32,
    // Added to the packed lanes in `requantize`. It removes ROUNDER_BITS, and adds the zero point plus 128.
    offset: u32,
}

// `low` and `high` are real bounds, such as 0 and infinity for ReLU.
fn byte_range(encoding: Encoding, low: f32, high: f32) -> ByteRange {
    // A negative scale swaps the ends.
    let ends = vec2i(quantize_i8(low, encoding), quantize_i8(high, encoding)) - encoding.zero;
    return ByteRange(
        f32(min(ends.x, ends.y)),
        f32(max(ends.x, ends.y)),
        (u32(encoding.zero + 128) - ROUNDER_BITS) * 0x01010101,
    );
}

// ROUNDER_BITS + clamp(round_half_even(f32(sum) * multiplier)).
//
// Conversion and rounding instructions run at a fraction of a GPU's usual rate, so this rounds by addition.
// The clamp stands between that and the multiplication, and keeps them from being fused. Fast math may move the
// addition into the clamp and then fuse it, so there the rounding instruction is used after all.
fn rounded_bits(sums: vec4i, multiplier: vec4f, range: ByteRange) -> vec4u {
    let clamped = clamp(vec4f(sums) * multiplier, vec4f(range.low), vec4f(range.high));
    if FAST_MATH { return bitcast<vec4u>(vec4i(round(clamped))) + ROUNDER_BITS; }
    return bitcast<vec4u>(clamped + ROUNDER);
}

// Rounds as `rounded_bits` does, adds the zero point, and packs four i8. With `offset` each lane is its value plus
// 128, from 0 to 255, so the lanes add up without a carry.
fn requantize(sums: vec4i, multiplier: vec4f, range: ByteRange) -> u32 {
    let bits = rounded_bits(sums, multiplier, range);
    return (range.offset + bits.x + (bits.y << 8) + (bits.z << 16) + (bits.w << 24)) ^ 0x80808080;
}
