// Loads floats in chunks of four channels of one pixel. A block holds only one group, since another group's NaN times a
// zero weight would still be NaN.

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weights: array<WQuad>;

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let g = gemm();
    let tap = tap_of(anchor, k);
    let chunk = k % block_chunks();
    if !tap.inside { return Chunk(); }
    let four = decode_x(x[tap.pixel * g.in_pitch + block * block_chunks() + chunk]);
    if g.block_inputs % 4 == 0 { return four; }
    return select(Chunk(), four, chunk * 4 + LANE < vec4u(g.block_inputs));
}

fn load_weights(start: u32, channel: u32, k: u32) -> Chunk { return centered(vec4f(decode_w(weights[weight_index(start, channel, k)])), channel); }
