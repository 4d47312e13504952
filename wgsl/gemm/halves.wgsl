// The matrix kernel's operands for f16 inputs, with f16 or Q8 weights: a chunk is eight terms, as f16.

alias Chunk = vec4u;
const CHUNK_TERMS = 8u;

// Q8 weights only lose their zero point here. The epilogue applies their scale.
fn centered(low: vec4f, high: vec4f, channel: u32) -> Chunk {
    if W_TYPE != I8 { return Chunk(encode_f16(low), encode_f16(high)); }
    let zero = f32(weight_zero(channel));
    return Chunk(encode_f16(low - zero), encode_f16(high - zero));
}

// A chunk from the words that store it.
fn inputs_of(words: vec4u) -> Chunk { return words; }

fn weights_of(words: vec4u, channel: u32) -> Chunk {
    if W_TYPE != I8 { return words; }
    return centered(vec4f(decode_i8(words.x)), vec4f(decode_i8(words.y)), channel);
}

fn put_chunk(row: u32, column: u32, chunk: Chunk, zero: i32) { put_halves(row, column, chunk); }
