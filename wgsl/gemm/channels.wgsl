// The constants of a layer's epilogue, which turns raw sums into results. prepare.wgsl writes them.

// The constants of four output channels.
struct Channels {
    // -zx * SUM (w - zw), plus the bias wherever that cannot overflow.
    offset: vec4i,
    // The multiplier: sx * sw / sy for a Q8 result, sx * sw for a float.
    scale: vec4f,
    // A bias that is too large to fold into `offset`. It is added with saturation.
    large_bias: vec4i,
    // The bias of a float result.
    float_bias: vec4f,
    weight_zero: vec4i,
}

// The activation x * curve(terms.x + terms.y * x + terms.z * x^3).
struct Gate {
    terms: vec3f,
    curve: u32,
}

// As `Curve` in src/op/activation.rs. Any other curve is the ramp.
const NORMAL_CURVE = 0u;
const SIGMOID_CURVE = 1u;

struct Table {
    // Where a layer has one, the 256 bytes that replace those of a Q8 result. The stored byte is the index.
    lookup: array<u32, 64>,
    bytes: ByteRange,
    // The value of a padding pixel: the input's zero point in each byte.
    padding: u32,
    // The bounds of a float result and of an i32 one.
    float_bounds: vec2f,
    integer_bounds: vec2i,
    // For the post-op. `addition` adds a Q8 residual to the output of `rounded_bits`. `zero` is 0, to stop the
    // compiler from fusing operations. `sum_bounds` clamps the sum with a float residual. `encoding` quantizes a
    // float result, and `gate` is its activation.
    addition: AddPlan,
    zero: u32,
    sum_bounds: vec2f,
    encoding: Encoding,
    gate: Gate,
    // [matrix][quad]
    quads: array<Channels>,
}
