// The tiled kernel's arithmetic for bytes: a chunk is 16 of them. `wide` or `narrow` gathers the inputs.

alias Chunk = vec4u;

@group(0) @binding(1) var<storage, read> weights: array<Chunk>;

fn load_weights(channel: u32, index: u32) -> Chunk { return weights[index]; }

fn accumulate(a: Chunk, b: Chunk, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
