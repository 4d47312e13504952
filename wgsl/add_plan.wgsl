// Turns the three encodings of a Q8 addition into integer weights for `add`. One invocation does it all.
//
// The ratios sa / sy and sb / sy are scaled by the power of two that brings the larger just under 2^22, and
// rounded. Two products of such a weight and a 9-bit difference then add up within an i32.

struct Params {
    low: f32,
    high: f32,
}

@group(0) @binding(0) var<storage, read> a_encoding: Encoding;
@group(0) @binding(1) var<storage, read> b_encoding: Encoding;
@group(0) @binding(2) var<storage, read> y_encoding: Encoding;
@group(0) @binding(3) var<storage, read_write> plan: AddPlan;

fn ratio(scale: f32) -> f32 {
    let quotient = exact_divide(scale, y_encoding.scale);
    return select(clamp(quotient, -0x1p100, 0x1p100), 0.0, is_nan(quotient));
}

fn power_of_two(exponent: i32) -> f32 { return from_bits(u32(exponent + 127) << 23); }

@compute @workgroup_size(1)
fn main() {
    let ratios = vec2f(ratio(a_encoding.scale), ratio(b_encoding.scale));
    let exponent = i32(max(magnitude_bits(ratios.x), magnitude_bits(ratios.y)) >> 23) - 127;
    let shift = min(21 - exponent, 60);
    let weights = vec2i(round(ratios * power_of_two(shift)));
    plan = AddPlan(
        weights.x,
        weights.y,
        -(weights.x * a_encoding.zero + weights.y * b_encoding.zero),
        tame(power_of_two(-shift)),
        byte_range(y_encoding, params.low, params.high),
    );
}
