// Weights that are f32.

alias Codes = mat4x4f;
const MIDDLE_CODE = 0.0;

@group(0) @binding(1) var<storage, read> codes: array<vec4f>;

fn load_codes(index: u32) -> Codes {
    return mat4x4f(codes[4 * index], codes[4 * index + 1], codes[4 * index + 2], codes[4 * index + 3]);
}

fn unpack_codes(unit: Codes, zero: f32) -> mat4x4f { return unit; }
