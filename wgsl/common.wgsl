// The start of every module: element types, special floats and the grid.
//
// Ahead of this file the host declares `params`, the variant's constants and, for each typed operand `x`:
//
//   X_TYPE                F32, F16, I8 or I32. A u8 is stored as the i8 that is 128 less.
//   XValue                what an element is computed as: f32 or i32.
//   XQuad                 four elements as they are stored. `decode_x` and `encode_x` convert it.
//   repack_x              four packed i8 as an XQuad, which is free where that is what an XQuad is.
//   X_PER_WORD, pick_x    for a buffer bound as words: element i is `pick_x(x[i / X_PER_WORD], i)`.
//
// A quad is four consecutive elements, and a word is 32 bits. Every buffer's size is a multiple of 16 bytes. The
// bytes past its last element are undefined, and may be NaN.

const F32 = 0u;
const F16 = 1u;
const I8 = 2u;
const I32 = 3u;

alias QuadF32 = vec4f;
alias QuadF16 = vec2u;
alias QuadI8 = u32;
alias QuadI32 = vec4i;

const LANE = vec4u(0, 1, 2, 3);

// The mask that writes one lane: `v = select(v, vec4(value), is_lane(lane))`. FXC compiles `v[lane] = value` only by
// unrolling every loop around it, and fails where it cannot.
fn is_lane(lane: u32) -> vec4<bool> { return LANE == vec4u(lane); }

// `four[lane]`. FXC computes that as a dot product, which any other lane's NaN or infinity would spoil.
fn lane_of(four: vec4f, lane: u32) -> f32 { return select(select(four.x, four.y, lane == 1), select(four.z, four.w, lane == 3), lane > 1); }

fn decode_f32(quad: QuadF32) -> vec4f { return quad; }
fn decode_f16(quad: QuadF16) -> vec4f { return vec4f(unpack2x16float(quad.x), unpack2x16float(quad.y)); }
fn decode_i8(quad: QuadI8) -> vec4i { return bitcast<vec4i>(vec4u(quad) << vec4u(24, 16, 8, 0)) >> vec4u(24); }
fn decode_i32(quad: QuadI32) -> vec4i { return quad; }

fn encode_f32(four: vec4f) -> QuadF32 { return four; }
fn encode_f16(four: vec4f) -> QuadF16 { return vec2u(pack_f16(four.xy), pack_f16(four.zw)); }
fn encode_i32(four: vec4i) -> QuadI32 { return four; }
fn encode_i8(four: vec4i) -> QuadI8 {
    let bytes = (bitcast<vec4u>(four) & vec4u(0xff)) << (8 * LANE);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

fn pick_f32(word: u32, index: u32) -> f32 { return bitcast<f32>(word); }
fn pick_f16(word: u32, index: u32) -> f32 { return unpack2x16float(word >> (index % 2 * 16)).x; }
fn pick_i8(word: u32, index: u32) -> i32 { return bitcast<i32>(word << (24 - index % 4 * 8)) >> 24; }
fn pick_i32(word: u32, index: u32) -> i32 { return bitcast<i32>(word); }

// The dot product of four packed i8. Calls that share an argument must come through here: for Metal, naga declares
// a variable named after each argument of `dot4I8Packed`, and would declare it twice.
fn dot_i8(a: u32, b: u32) -> i32 { return dot4I8Packed(a, b); }

// Set by the host where `pack2x16float` may round toward zero or mishandle overflow, as it does on Direct3D.
override ROUND_F16_IN_INTEGERS = false;

// Set by the host where the compiler may use fast math, as Metal's does, and so may regroup float operations.
override FAST_MATH = false;

// Every f16 store goes through here.
fn pack_f16(two: vec2f) -> u32 {
    if ROUND_F16_IN_INTEGERS { return f16_bits(two.x) | (f16_bits(two.y) << 16); }
    return pack2x16float(two);
}

// IEEE 754's conversion to f16: to the nearest, with ties to even, subnormals, and overflow to infinity.
fn f16_bits(value: f32) -> u32 {
    let magnitude = magnitude_bits(value);
    let exponent = magnitude >> 23;
    // A normal result keeps its exponent, rebiased, so that a carry out of the mantissa increments it.
    let normal = exponent > 112;
    let bits = select((magnitude & 0x7fffff) | 0x800000, magnitude - (112u << 23), normal);
    let dropped = select(min(126 - exponent, 25), 13u, normal);
    let rounded = (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
    return select(min(rounded, 0x7c00), 0x7e00u, is_nan(value)) | ((bitcast<u32>(value) >> 16) & 0x8000);
}

// One entry of a quantization table: the stored value q stands for (q - zero) * scale.
struct Encoding {
    scale: f32,
    zero: i32,
}

const I32_MAX = 2147483647i;
const I32_MIN = -I32_MAX - 1;

// WGSL has no literal for infinity or NaN, and a compiler may fold `x != x`, so both are made and tested as bits.
const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return from_bits(INFINITY_BITS); }
fn nan() -> f32 { return from_bits(NAN_BITS); }
fn magnitude_bits(value: f32) -> u32 { return bitcast<u32>(value) & ~SIGN_BIT; }
fn is_nan(value: f32) -> bool { return magnitude_bits(value) > INFINITY_BITS; }
fn is_finite(value: f32) -> bool { return magnitude_bits(value) < INFINITY_BITS; }

fn are_nan(four: vec4f) -> vec4<bool> {
    return (bitcast<vec4u>(four) & vec4u(~SIGN_BIT)) > vec4u(INFINITY_BITS);
}

// Clamps to the bounds of an activation. Unlike `clamp`, it preserves NaN.
fn activate(four: vec4f, low: f32, high: f32) -> vec4f {
    return select(clamp(four, vec4f(low), vec4f(high)), four, are_nan(four));
}

// log(1 + x), for x > -1. Near 1 a GPU's logarithm is only good to 2^-21 in absolute terms, so a series takes over.
fn log_one_plus(x: f32) -> f32 {
    let s = x / (2 + x);
    return select(log(1 + x), 2 * s * (1 + s * s * (1.0 / 3 + s * s * (1.0 / 5 + s * s * (1.0 / 7)))), abs(x) < 0.25);
}

// Rounds toward zero. Saturates, and makes NaN zero.
fn to_i32(value: f32) -> i32 {
    if is_nan(value) { return 0; }
    if value >= 2147483648.0 { return I32_MAX; }
    return i32(max(value, -2147483648.0));
}

// An override with this value means "read the parameter block at run time". One source thus gives both the generic
// pipeline and those that are specialized for a shape.
const GENERIC = 0xffffffffu;

fn known(constant: u32, pushed: u32) -> u32 { return select(constant, pushed, constant == GENERIC); }
fn known3(constant: vec3u, pushed: vec3u) -> vec3u { return select(constant, pushed, constant == vec3u(GENERIC)); }

struct Grid {
    @builtin(workgroup_id) id: vec3u,
}

// A dispatch that is too long for one axis is folded into rows of this many workgroups, and the end of the last row
// has no work. The width is fixed because naga's HLSL gives a called function the wrong `num_workgroups`.
const GRID_WIDTH = 256u;

fn workgroup_index(grid: Grid) -> u32 { return grid.id.y * GRID_WIDTH + grid.id.x; }

// The workgroup size of every kernel that is not tiled.
const WORKGROUP = 256u;

fn invocation_index(grid: Grid, thread: u32) -> u32 { return workgroup_index(grid) * WORKGROUP + thread; }

fn div_ceil(value: u32, divisor: u32) -> u32 { return (value + divisor - 1) / divisor; }
