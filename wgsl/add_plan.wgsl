// Computes the `AddPlan` of a Q8 addition from the scales and zero points of its operands and result. Runs as a
// single invocation.

struct Params {
    low: f32,
    high: f32,
}

@group(0) @binding(0) var<storage, read> a_encoding: Encoding;
@group(0) @binding(1) var<storage, read> b_encoding: Encoding;
@group(0) @binding(2) var<storage, read> y_encoding: Encoding;
@group(0) @binding(3) var<storage, read_write> plan: AddPlan;

@compute @workgroup_size(1)
fn main() {
    plan = plan_addition(a_encoding, b_encoding, y_encoding, params.low, params.high);
}
