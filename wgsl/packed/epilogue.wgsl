// What the products on a packed matrix do with their sums: a bias, a gate and a residual.
//
// Kernels number their sums by slot. A slot is a row of the weights, except in a gated product. There slots 2j and
// 2j + 1 are row j of the first half and of the second, so that a pair of slots gives one output.

const NORMALIZES = 1u;
const HAS_NORM_WEIGHT = 2u;
const HAS_BIAS = 4u;
const GATED = 8u;
const HAS_RESIDUAL = 16u;

// Bindings 0 and 3 are the kernel's own.
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> residual: array<f32>;
@group(0) @binding(6) var<storage, read_write> y: array<f32>;

fn has_flag(flag: u32) -> bool { return (known(FLAGS, params.flags) & flag) != 0; }

// A slot past the end gets the last row again. Its sum is never stored.
fn weight_row(slot: u32) -> u32 {
    let own = min(slot, params.weight_rows - 1);
    return select(own, own % 2 * (params.weight_rows / 2) + own / 2, has_flag(GATED));
}

// Where a pair of slots is in `y` and in `residual`. Both indices are equal if the pair gives one output.
fn places_of(row: u32, pair: u32) -> vec2u {
    let slots = min(vec2u(2 * pair, 2 * pair + 1), vec2u(params.weight_rows - 1));
    return (min(row, params.count - 1) * params.weight_rows + slots) >> vec2u(u32(has_flag(GATED)));
}

// The bias of a pair of slots, and then its residual.
fn load_addends(row: u32, pair: u32) -> vec4f {
    var biases = vec2f(0);
    var residuals = vec2f(0);
    let at = places_of(row, pair);
    if has_flag(HAS_BIAS) { biases = vec2f(bias[weight_row(2 * pair)], bias[weight_row(2 * pair + 1)]); }
    if has_flag(HAS_RESIDUAL) { residuals = vec2f(residual[at.x], residual[at.y]); }
    return vec4f(biases, residuals);
}

fn silu(value: f32) -> f32 {
    let small = exp(-abs(value));
    return value * select(small, 1.0, value >= 0) / (1 + small);
}

fn store_pair(sums: vec2f, addends: vec4f, row: u32, pair: u32) {
    let biased = sums + addends.xy;
    let at = places_of(row, pair);
    if row < params.count && 2 * pair < params.weight_rows {
        y[at.x] = select(biased.x, silu(biased.x) * biased.y, has_flag(GATED)) + addends.z;
        if at.y != at.x { y[at.y] = biased.y + addends.w; }
    }
}
