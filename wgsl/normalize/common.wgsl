// Softmax and the norms all map an element by two statistics of its row: a center and a total.
//
//   kind                    center   total
//   softmax                 maximum  SUM exp(x - center)
//   log-softmax             maximum  the same, less 1
//   layer norm              mean     SUM (x - center)^2
//   RMS norm, L2 normalize  0        SUM x^2

struct Params {
    // The tensor is [outer][length][inner], and its rows run along the middle axis.
    outer: u32,
    length: u32,
    inner: u32,
    // The number of elements that a row's statistics cover: `length`, unless a long row is split over dispatches.
    count: u32,
    epsilon: f32,
    // As `Normalization` in src/op/normalize.rs.
    kind: u32,
    has_weight: u32,
    has_bias: u32,
    // The size of the team that owns a row.
    lanes: u32,
    // The encodings of an input and of an output of bytes.
    x_scale: f32,
    x_zero: i32,
    y_scale: f32,
    y_zero: i32,
    // 0, to stop the compiler from fusing operations.
    zero: u32,
}

override KIND = GENERIC;
override HAS_WEIGHT = GENERIC;
override HAS_BIAS = GENERIC;
override LANES = GENERIC;

const SOFTMAX = 0u;
const LOG_SOFTMAX = 1u;
const LAYER_NORM = 2u;
const RMS_NORM = 3u;
const L2_NORMALIZE = 4u;

fn kind() -> u32 { return known(KIND, params.kind); }
fn has_weight() -> bool { return bool(known(HAS_WEIGHT, params.has_weight)); }
fn has_bias() -> bool { return bool(known(HAS_BIAS, params.has_bias)); }

// The factor that multiplies a row, or for log-softmax the term that is subtracted from it.
fn row_factor(center: f32, total: f32) -> f32 {
    // A row of -infinity, or with +infinity, has no softmax.
    if is_nan(total) || !is_finite(center) { return nan(); }
    if kind() <= LOG_SOFTMAX && (total < select(0.5, 0.0, kind() == LOG_SOFTMAX) || !is_finite(total)) { return nan(); }
    switch kind() {
        case SOFTMAX { return 1.0 / total; }
        case LOG_SOFTMAX { return log_one_plus(total); }
        case L2_NORMALIZE { return 1.0 / max(sqrt(total), params.epsilon); }
        default { return inverseSqrt(total / f32(params.count) + params.epsilon); }
    }
}

// An element after centering, and for softmax after `exp`. `normalized` takes this.
fn shifted(four: vec4f, center: vec4f) -> vec4f {
    if kind() == SOFTMAX { return exp(four - center); }
    return four - center;
}

fn normalized(kept: vec4f, factor: vec4f) -> vec4f {
    return select(kept * factor, kept - factor, kind() == LOG_SOFTMAX);
}
