// The tiled kernel's arithmetic for floats, with float or Q8 weights: a chunk is four channels, as f32. A block holds
// only one group, since another group's NaN times a zero weight would still be NaN.

alias Chunk = vec4f;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> weights: array<WQuad>;

fn row_chunks() -> u32 { return window().kernel.x * geometry().block_chunks; }

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let g = geometry();
    let tap = locate(anchor, unflatten(k / g.block_chunks, g.window.kernel).xyz);
    let chunk = k % g.block_chunks;
    if !tap.inside { return Chunk(); }
    let four = decode_x(x[tap.pixel * g.in_pitch + block * g.block_chunks + chunk]);
    if g.group_in % 4 == 0 { return four; }
    return select(Chunk(), four, chunk * 4 + LANE < vec4u(g.group_in));
}

// Q8 weights only lose their zero point here. The epilogue applies their scale.
fn load_weights(channel: u32, index: u32) -> Chunk {
    let four = vec4f(decode_w(weights[index]));
    if W_TYPE == I8 { return four - f32(table.quads[channel / 4].weight_zero[channel % 4]); }
    return four;
}

fn accumulate(a: Chunk, b: Chunk, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
