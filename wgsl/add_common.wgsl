// The sum of two Q8 values in fixed point, shared by the kernel that plans it and those that compute it.

struct AddPlan {
    a_weight: i32,
    b_weight: i32,
    // Takes both zero points out of the weighted sum.
    offset: i32,
    // The power of two that undoes the weights' scaling.
    multiplier: f32,
    range: ByteRange,
}

fn add_bytes(a: vec4i, b: vec4i, plan: AddPlan) -> u32 {
    return requantize(a * plan.a_weight + b * plan.b_weight + plan.offset, vec4f(plan.multiplier), plan.range);
}
