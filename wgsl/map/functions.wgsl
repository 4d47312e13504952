// The functions of a formula, on the bits of four f32 or i32. The kernel defines `params`, `table` and `lanes`.

// A type code beyond the stored types. A formula computes on a u8's value, not on the i8 that stores it.
const U8 = 4u;

// What is added to a stored byte.
fn offset_of(kind: u32) -> i32 { return select(0, 128, kind == U8); }

// As `Function` in src/op/formula.rs.
const COPY = 1u;
const SELECT = 2u;
const TO_FLOAT = 3u;
const TO_INTEGER = 4u;
const QUANTIZE = 5u;
const DEQUANTIZE = 6u;
const LOOKUP = 7u;
const ADD = 8u;
const SUB = 9u;
const MUL = 10u;
const DIV = 11u;
const POW = 12u;
const MIN = 13u;
const MAX = 14u;
const CLAMP = 15u;
const NEG = 16u;
const ABS = 17u;
const EQUAL = 18u;
const NOT_EQUAL = 19u;
const LESS = 20u;
const LESS_OR_EQUAL = 21u;
const SQRT = 22u;
const EXP = 23u;
const LOG = 24u;
const SIN = 25u;
const COS = 26u;
const TANH = 27u;
const ERF = 28u;
const FLOOR = 29u;
const CEIL = 30u;
const ROUND = 31u;
const SIGMOID = 32u;
const SILU = 33u;
const GELU = 34u;
const GELU_TANH = 35u;
const HARD_SIGMOID = 36u;
const HARD_SWISH = 37u;
const LEAKY_RELU = 38u;
const REM = 39u;
const BIT_AND = 40u;
const BIT_OR = 41u;
const BIT_XOR = 42u;
const SHIFT_LEFT = 43u;
const SHIFT_RIGHT = 44u;
const LOG1P = 45u;
const EXPM1 = 46u;
const ATAN = 47u;

// Rounds or wraps as storing would. Without the XOR, NVIDIA's compiler cancels the conversions to f16 and back.
fn narrow(bits: vec4u, kind: u32) -> vec4u {
    switch kind {
        case F16 { return bitcast<vec4u>(decode_f16(encode_f16(bitcast<vec4f>(bits)) ^ vec2u(params.zero))); }
        case I8 { return bitcast<vec4u>(bitcast<vec4i>(bits << vec4u(24)) >> vec4u(24)); }
        case U8 { return bits & vec4u(0xff); }
        default { return bits; }
    }
}

fn evaluate(function: u32, integers: bool, kind: u32, a: vec4u, b: vec4u, c: vec4u) -> vec4u {
    if function == COPY { return a; }
    if function == SELECT { return select(c, b, a != vec4u(0)); }
    if function == QUANTIZE {
        return bitcast<vec4u>(quantize_lanes(bitcast<vec4f>(a), bitcast<vec4f>(b), bitcast<vec4i>(c) - offset_of(kind)) + offset_of(kind));
    }
    var four: vec4u;
    for (var lane = 0u; lane < lanes(); lane++) {
        var value: u32;
        if function <= LOOKUP {
            value = convert(function, kind, a[lane], b[lane], c[lane]);
        } else if integers {
            value = bitcast<u32>(of_integers(function, bitcast<i32>(a[lane]), bitcast<i32>(b[lane]), bitcast<i32>(c[lane])));
        } else if function >= EQUAL && function <= LESS_OR_EQUAL {
            value = u32(compare(function, from_bits(a[lane]), from_bits(b[lane])));
        } else {
            value = bitcast<u32>(of_floats(function, from_bits(a[lane]), from_bits(b[lane]), from_bits(c[lane])));
        }
        four = select(four, vec4u(value), is_lane(lane));
    }
    return four;
}

// `b` and `c` are a scale and a zero point.
fn convert(function: u32, kind: u32, a: u32, b: u32, c: u32) -> u32 {
    let offset = offset_of(kind);
    switch function {
        case TO_FLOAT { return bitcast<u32>(f32(bitcast<i32>(a))); }
        case DEQUANTIZE { return bitcast<u32>(f32(bitcast<i32>(a - c)) * from_bits(b)); }
        case LOOKUP { return table.bytes[a / 4 % 64] >> (a % 4 * 8); }
        default {
            let whole = to_i32(from_bits(a));
            return bitcast<u32>(select(clamp(whole, offset - 128, offset + 127), whole, kind == I32));
        }
    }
}

fn of_integers(function: u32, a: i32, b: i32, c: i32) -> i32 {
    switch function {
        case ADD { return a + b; }
        case SUB { return a - b; }
        case MUL { return a * b; }
        // Neither 0 nor -1 reaches the divider, since they may trap.
        case DIV { return select(a / select(b, 1, b == 0 || b == -1), a * b, b == 0 || b == -1); }
        case POW { return integer_power(a, b); }
        // Some drivers leave `%` undefined for negative operands.
        case REM {
            let divisor = select(b, 1, b == 0 || b == -1);
            return a - a / divisor * divisor;
        }
        case BIT_AND { return a & b; }
        case BIT_OR { return a | b; }
        case BIT_XOR { return a ^ b; }
        case SHIFT_LEFT { return select(0, a << (bitcast<u32>(b) & 31), bitcast<u32>(b) < 32); }
        case SHIFT_RIGHT { return a >> min(bitcast<u32>(b), 31); }
        case MIN { return min(a, b); }
        case MAX { return max(a, b); }
        case CLAMP { return min(max(a, b), c); }
        case NEG { return -a; }
        case ABS { return abs(a); }
        case EQUAL { return i32(a == b); }
        case NOT_EQUAL { return i32(a != b); }
        case LESS { return i32(a < b); }
        default { return i32(a <= b); }
    }
}

fn compare(function: u32, a: f32, b: f32) -> bool {
    let ordered = !is_nan(a) && !is_nan(b);
    switch function {
        case EQUAL { return ordered && a == b; }
        case NOT_EQUAL { return !ordered || a != b; }
        case LESS { return ordered && a < b; }
        default { return ordered && a <= b; }
    }
}

fn of_floats(function: u32, a: f32, b: f32, c: f32) -> f32 {
    var value: f32;
    switch function {
        case ADD { return a + b; }
        case SUB { return a - b; }
        case MUL { return a * b; }
        case DIV { return divide(a, b); }
        case POW, REM, LOG, LOG1P, EXPM1, ATAN, SIN, COS { if bool(LONG_FUNCTIONS) { return long_function(function, a, b); } }
        case NEG { return from_bits(bitcast<u32>(a) ^ SIGN_BIT); }
        case ABS { return from_bits(magnitude_bits(a)); }
        case MIN { value = select(min(a, b), b, is_nan(b)); }
        case MAX { value = select(max(a, b), b, is_nan(b)); }
        case CLAMP { value = min(max(a, b), c); }
        case SQRT { value = select(select(a, sqrt(a), is_finite(a)), nan(), a < 0); }
        case EXP { value = exp(a); }
        case TANH { value = hyperbolic_tangent(a); }
        case ERF { value = error_function(a); }
        case FLOOR { value = floor(a); }
        case CEIL { value = ceil(a); }
        case ROUND { value = round(a); }
        case SIGMOID { value = sigmoid(a); }
        case SILU { value = a * sigmoid(a); }
        case GELU { value = a * normal_distribution(a); }
        // 1 + tanh(u) is twice the sigmoid of 2u, which does not cancel.
        case GELU_TANH { value = a * sigmoid(1.5957691216 * a * (1.0 + 0.044715 * a * a)); }
        case HARD_SIGMOID { value = saturate(a * b + c); }
        case HARD_SWISH { value = a * saturate(a * (1.0 / 6.0) + 0.5); }
        default { value = select(a, a * b, a < 0); }
    }
    // A GPU's minimum, maximum and clamp drop NaN.
    return select(value, a, is_nan(a));
}

// These have much code, which makes a generic pipeline slow to compile. So only the variants with LONG_FUNCTIONS hold them.
fn long_function(function: u32, a: f32, b: f32) -> f32 {
    var value: f32;
    switch function {
        case POW { return power(a, b); }
        case REM { return float_remainder(a, b); }
        case LOG { value = logarithm(a); }
        case LOG1P { value = select(logarithm(1 + a), log_one_plus(a), abs(a) < 0.25); }
        case EXPM1 { value = exp_minus_one(a); }
        case ATAN { value = arctangent(a); }
        default { value = sine(a, function == COS); }
    }
    return select(value, a, is_nan(a));
}
