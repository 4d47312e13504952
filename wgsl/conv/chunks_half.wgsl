// The matrix kernel's loads for f16 inputs, with f16 or Q8 weights: a chunk is eight channels, as f16.

alias Chunk = vec4u;
const CHUNK_TERMS = 8u;

@group(0) @binding(0) var<storage, read> x: array<Chunk>;
@group(0) @binding(1) var<storage, read> weights: array<array<WQuad, 2>>;

fn row_chunks() -> u32 { return window().kernel.x * geometry().block_chunks; }

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let g = geometry();
    let tap = locate(anchor, unflatten(k / g.block_chunks, g.window.kernel).xyz);
    if !tap.inside { return Chunk(); }
    return x[tap.pixel * g.in_pitch + block * g.block_chunks + k % g.block_chunks];
}

// Q8 weights only lose their zero point here. The epilogue applies their scale.
fn load_weights(channel: u32, index: u32) -> Chunk {
    let low = vec4f(decode_w(weights[index][0]));
    let high = vec4f(decode_w(weights[index][1]));
    if W_TYPE != I8 { return Chunk(encode_f16(low), encode_f16(high)); }
    let zero = f32(table.quads[channel / 4].weight_zero[channel % 4]);
    return Chunk(encode_f16(low - zero), encode_f16(high - zero));
}

fn put_chunk(row: u32, column: u32, chunk: Chunk) { put_halves(row, column, chunk); }
