// What turns a convolution's raw sums into its results: `prepare` writes it, and every epilogue reads it.

// The constants of four output channels.
struct Channels {
    // -zx * SUM w, plus the bias wherever that cannot overflow.
    offset: vec4i,
    // The multiplier: sx * sw / sy for a Q8 result, sx * sw for a float.
    scale: vec4f,
    // The bias that `offset` could not take. It is added with saturation.
    large_bias: vec4i,
    // The bias of a float result.
    float_bias: vec4f,
    weight_zero: vec4i,
}

struct Table {
    bytes: ByteRange,
    // What the padding reads: the input's zero point in each byte.
    padding: u32,
    // The bounds of a float result and of an i32 one.
    float_bounds: vec2f,
    integer_bounds: vec2i,
    // For the post-op: the addition of a Q8 residual to `rounded_bits`, the bounds after that of a float one, or the
    // encoding of a float result.
    addition: AddPlan,
    zero: u32,
    sum_bounds: vec2f,
    encoding: Encoding,
    // [matrix][quad]
    quads: array<Channels>,
}
