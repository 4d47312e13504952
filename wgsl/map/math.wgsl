// Functions that WGSL lacks, or defines too loosely for a network's needs.

// The compiler cannot see that this changes nothing, so it cannot regroup or contract arithmetic across it.
fn opaque(value: f32) -> f32 { return from_bits(bitcast<u32>(value) ^ params.zero); }

// A GPU's quotient may be 2.5 ULP off. One step of Newton's method nearly always makes it IEEE's, so that
// 6 / 3 is 2. A CPU's already is, and its `fma` may round twice.
fn divide(a: f32, b: f32) -> f32 {
    let quotient = opaque(a / b);
    if bool(SOFTWARE) { return quotient; }
    let refined = quotient + fma(-quotient, b, a) / b;
    return select(quotient, refined, is_finite(refined) && quotient != 0);
}

// Wraps. A negative exponent leaves a fraction, which rounds toward zero.
fn integer_power(base: i32, exponent: i32) -> i32 {
    if exponent < 0 && abs(base) != 1 { return 0; }
    var product = 1;
    var square = base;
    for (var rest = bitcast<u32>(exponent); rest != 0; rest >>= 1) {
        if (rest & 1) != 0 { product *= square; }
        square *= square;
    }
    return product;
}

// C's `pow`. Small whole exponents multiply, so that a square is exact.
fn power(base: f32, exponent: f32) -> f32 {
    let whole = is_finite(exponent) && exponent == floor(exponent);
    if whole && abs(exponent) <= 16 {
        var product = 1.0;
        var square = base;
        for (var rest = u32(abs(exponent)); rest != 0; rest >>= 1) {
            if (rest & 1) != 0 { product *= square; }
            square *= square;
        }
        return select(product, divide(1, product), exponent < 0);
    }
    if bitcast<u32>(base) == bitcast<u32>(1.0f) { return 1; }
    if is_nan(base) || is_nan(exponent) || (base < 0 && is_finite(base) && is_finite(exponent) && !whole) { return nan(); }
    var size = select(exp(exponent * logarithm(abs(base))), 1.0, abs(base) == 1);
    if is_finite(base) && magnitude_bits(base) != 0 && abs(exponent) < 256 { size = fixed_power(base, exponent); }
    return select(size, -size, bitcast<u32>(base) >= SIGN_BIT && whole && fract(exponent * 0.5) != 0);
}

fn logarithm(x: f32) -> f32 {
    if x <= 0 { return select(nan(), -infinity(), x == 0); }
    return select(select(x, log(x), is_finite(x)), log_one_plus(x - 1), abs(x - 1) < 0.25);
}

fn exp_minus_one(x: f32) -> f32 {
    let series = x + x * x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040))))));
    return select(exp(x) - 1, series, abs(x) < 0.35);
}

// WGSL's `atan` may be 4096 ULP off. This reduces |x| to below tan(pi / 8), and sums Taylor's series there.
fn arctangent(x: f32) -> f32 {
    let size = min(abs(x), 1e30);
    var start = 0.0;
    var t = size;
    if size > 2.4142135 {
        start = 1.5707963268;
        t = -1 / size;
    } else if size > 0.41421356 {
        start = 0.7853981634;
        t = (size - 1) / (size + 1);
    }
    let q = t * t;
    let tail = -1.0 / 11 + q * (1.0 / 13 + q * (-1.0 / 15 + q * (1.0 / 17)));
    let angle = start + (t + t * q * (-1.0 / 3 + q * (1.0 / 5 + q * (-1.0 / 7 + q * (1.0 / 9 + q * tail)))));
    return from_bits(bitcast<u32>(angle) | (bitcast<u32>(x) & SIGN_BIT));
}

// Cody and Waite's range reduction: pi / 2 is split in four parts, whose products are exact for |x| < 8192.
fn reduce_small_angle(x: f32) -> Angle {
    let turns = round(x * 0.63661977237);
    var r = opaque(x - turns * 1.5703125);
    r = opaque(r - turns * 4.8351287841796875e-4);
    r = opaque(r - turns * 3.13855707645416259765625e-7);
    r = clamp(r - turns * 6.077100628276710381e-11, -1.0, 1.0);
    return Angle(u32(turns - 4 * floor(turns / 4)), r);
}

// A GPU's sine is good to 2^-11, and only within a half turn. This takes out quarter turns, and sums Taylor's series.
fn sine(x: f32, cosine: bool) -> f32 {
    if !is_finite(x) { return nan(); }
    var angle: Angle;
    if abs(x) < 8192 { angle = reduce_small_angle(x); } else { angle = reduce_large_angle(x); }
    let r = angle.rest;
    let q = r * r;
    let odd = r + r * q * (-1.0 / 6 + q * (1.0 / 120 + q * (-1.0 / 5040 + q * (1.0 / 362880))));
    let even = 1 + q * (-1.0 / 2 + q * (1.0 / 24 + q * (-1.0 / 720 + q * (1.0 / 40320))));
    let quadrant = angle.quadrant + u32(cosine);
    return select(odd, even, (quadrant & 1) != 0) * select(1.0, -1.0, (quadrant & 2) != 0);
}

// The built-in overflows to NaN on some GPUs, and cancels near zero on others.
fn hyperbolic_tangent(x: f32) -> f32 {
    let q = x * x;
    let series = x + x * q * (-1.0 / 3 + q * (2.0 / 15 + q * (-17.0 / 315 + q * (62.0 / 2835))));
    let small = exp(-2 * abs(x));
    return select(sign(x) * (1 - small) / (1 + small), series, abs(x) < 0.3);
}

fn error_function(x: f32) -> f32 {
    let q = x * x;
    let series = 1.1283791671 * x * (1 + q * (-1.0 / 3 + q * (1.0 / 10 + q * (-1.0 / 42 + q * (1.0 / 216 - q * (1.0 / 1320))))));
    return select(sign(x) * (1 - error_tail(abs(x))), series, abs(x) < 0.5);
}
