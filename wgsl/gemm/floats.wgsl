// The arithmetic for floats, with float or Q8 weights: a chunk is four terms, as f32.

alias Chunk = vec4f;
const CHUNK_TERMS = 4u;
const ONES = Chunk(1);

// Q8 weights only lose their zero point here. The epilogue applies their scale.
fn centered(four: vec4f, channel: u32) -> Chunk {
    if W_TYPE == I8 { return four - f32(weight_zero(channel)); }
    return four;
}

fn first_quad_of(words: vec4u, kind: u32) -> vec4f {
    if kind == F32 { return bitcast<vec4f>(words); }
    if kind == F16 { return decode_f16(words.xy); }
    return vec4f(decode_i8(words.x));
}

// A chunk from the words that store it.
fn inputs_of(words: vec4u) -> Chunk { return first_quad_of(words, X_TYPE); }
fn weights_of(words: vec4u, channel: u32) -> Chunk { return centered(first_quad_of(words, W_TYPE), channel); }

fn accumulate(a: Chunk, b: Chunk, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
