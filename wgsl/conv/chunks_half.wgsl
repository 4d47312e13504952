// Loads f16 for the matrix kernel, in chunks of eight channels of one pixel.

@group(0) @binding(0) var<storage, read> x: array<Chunk>;
@group(0) @binding(1) var<storage, read> weights: array<array<WQuad, 2>>;

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let tap = tap_of(anchor, k);
    if !tap.inside { return Chunk(); }
    return x[tap.pixel * gemm().in_pitch + block * block_chunks() + k % block_chunks()];
}

fn load_weights(start: u32, channel: u32, k: u32) -> Chunk {
    let at = weight_index(start, channel, k);
    return centered(vec4f(decode_w(weights[at][0])), vec4f(decode_w(weights[at][1])), channel);
}
