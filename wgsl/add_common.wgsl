// Fixed-point addition of two Q8 values, which are i8 or u8 with a scale and a zero point. Shared by the kernels that
// compute the constants and those that add.

struct AddPlan {
    a_weight: i32,
    b_weight: i32,
    // Subtracts both zero points from the weighted sum.
    offset: i32,
    // The power of two that undoes the weights' scaling.
    multiplier: f32,
    range: ByteRange,
}

fn scale_ratio(scale: f32, result: Encoding) -> f32 {
    return clamp_magnitude(exact_divide(scale, result.scale), 0x1p100);
}

fn power_of_two(exponent: i32) -> f32 { return from_bits(u32(exponent + 127) << 23); }

// The ratios sa / sy and sb / sy are scaled by the power of two that brings the larger just under 2^22, and
// rounded. Two products of such a weight and a 9-bit difference then add up within an i32.
fn plan_addition(a: Encoding, b: Encoding, result: Encoding, low: f32, high: f32) -> AddPlan {
    let ratios = vec2f(scale_ratio(a.scale, result), scale_ratio(b.scale, result));
    let exponent = i32(max(magnitude_bits(ratios.x), magnitude_bits(ratios.y)) >> 23) - 127;
    let shift = min(21 - exponent, 60);
    let weights = vec2i(round(ratios * power_of_two(shift)));
    return AddPlan(
        weights.x,
        weights.y,
        -(weights.x * a.zero + weights.y * b.zero),
        tame(power_of_two(-shift)),
        byte_range(result, low, high),
    );
}

fn add_bytes(a: vec4i, b: vec4i, plan: AddPlan) -> u32 {
    return requantize(a * plan.a_weight + b * plan.b_weight + plan.offset, vec4f(plan.multiplier), plan.range);
}
