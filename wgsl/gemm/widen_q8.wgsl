// Widens a chunk of 16 bytes to f16, for matrix units.

// A byte with its sign bit flipped, as the low bits of the f16 1024, is 1152 more than its value. The two middle bytes
// swap places, which does not change a sum since both operands do it.
fn widen(word: u32, zero: i32) -> vec4<f16> {
    return vec4<f16>(decode_f16((vec2u(word, word >> 8) & vec2u(0x00ff00ff)) ^ vec2u(0x64806480))) - f16(1152 + zero);
}

// A row holds the first quad of each chunk, then the second of each, and so on. That order changes no sum either, and lets
// neighbouring invocations write neighbouring banks.
fn put_chunk(row: u32, column: u32, chunk: Chunk, zero: i32) {
    let at = row * PITCH + column / 4 / CELL_LANES;
    let stride = CHUNKS * 4 / CELL_LANES;
    put_quad(at, widen(chunk.x, zero));
    put_quad(at + stride, widen(chunk.y, zero));
    put_quad(at + 2 * stride, widen(chunk.z, zero));
    put_quad(at + 3 * stride, widen(chunk.w, zero));
}
