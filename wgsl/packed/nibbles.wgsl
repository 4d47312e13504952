// Codes of four bits.

alias Codes = vec2u;
const MIDDLE_CODE = 8.0;

@group(0) @binding(1) var<storage, read> codes: array<Codes>;

fn load_codes(index: u32) -> Codes { return codes[index]; }

// GPUs convert integers to floats at a fraction of their usual rate. So each nibble stays where it is, in the mantissa
// of the power of two for which its lowest bit is worth 1, and that power is then subtracted.
fn four_nibbles(bits: u32, zero: f32) -> vec4f {
    let placed = (vec4u(bits) & vec4u(0xf, 0xf0, 0xf00, 0xf000)) | vec4u(0x4b000000, 0x49000000, 0x47000000, 0x45000000);
    return bitcast<vec4f>(placed) - (vec4f(0x1p23, 0x1p19, 0x1p15, 0x1p11) + zero);
}

fn unpack_codes(unit: Codes, zero: f32) -> mat4x4f {
    return mat4x4f(
        four_nibbles(unit.x, zero), four_nibbles(unit.x >> 16, zero), four_nibbles(unit.y, zero), four_nibbles(unit.y >> 16, zero),
    );
}
