// Codes that are signed bytes.

alias Codes = vec4u;
const MIDDLE_CODE = 0.0;

@group(0) @binding(1) var<storage, read> codes: array<Codes>;

fn load_codes(index: u32) -> Codes { return codes[index]; }

// As in nibbles.wgsl. The XOR also flips each byte's sign bit, which adds 128 to it.
fn four_bytes(word: u32, zero: f32) -> vec4f {
    let placed = (vec2u(word, word >> 16).xxyy & vec2u(0xff, 0xff00).xyxy) ^ vec2u(0x4b000080, 0x47008000).xyxy;
    return bitcast<vec4f>(placed) - (vec2f(0x1p23 + 128, 0x1p15 + 128).xyxy + zero);
}

fn unpack_codes(unit: Codes, zero: f32) -> mat4x4f {
    return mat4x4f(four_bytes(unit.x, zero), four_bytes(unit.y, zero), four_bytes(unit.z, zero), four_bytes(unit.w, zero));
}
