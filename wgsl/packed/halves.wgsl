// Weights that are f16, or bf16 if BRAIN_FLOAT.

struct Codes {
    low: vec4u,
    high: vec4u,
}

const MIDDLE_CODE = 0.0;

@group(0) @binding(1) var<storage, read> codes: array<vec4u>;

fn load_codes(index: u32) -> Codes { return Codes(codes[2 * index], codes[2 * index + 1]); }

fn four_halves(words: vec2u) -> vec4f {
    if bool(BRAIN_FLOAT) { return bitcast<vec4f>((words.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000)); }
    return decode_f16(words);
}

fn unpack_codes(unit: Codes, zero: f32) -> mat4x4f {
    return mat4x4f(four_halves(unit.low.xy), four_halves(unit.low.zw), four_halves(unit.high.xy), four_halves(unit.high.zw));
}
