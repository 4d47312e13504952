// The arithmetic for bytes: a chunk is 16 of them.

alias Chunk = vec4u;
const CHUNK_TERMS = 16u;
const ONES = Chunk(0x01010101);

// A chunk from the words that store it.
fn inputs_of(words: vec4u) -> Chunk { return words; }
fn weights_of(words: vec4u, channel: u32) -> Chunk { return words; }

fn accumulate(a: Chunk, b: Chunk, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
