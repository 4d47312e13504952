// Updates a running minimum and maximum with those of one more tensor. Runs as a single invocation.

struct Params {
    // Whether `before` holds the range of earlier tensors.
    continues: u32,
}

@group(0) @binding(0) var<storage, read> before: vec2f;
@group(0) @binding(1) var<storage, read> minimum: f32;
@group(0) @binding(2) var<storage, read> maximum: f32;
@group(0) @binding(3) var<storage, read_write> after: vec2f;

@compute @workgroup_size(1)
fn main() {
    let old = select(vec2f(minimum, maximum), before, bool(params.continues));
    let spoiled = is_nan(old.x) || is_nan(minimum);
    after = select(vec2f(min(old.x, minimum), max(old.y, maximum)), vec2f(nan()), spoiled);
}
