// Loads bytes in chunks of 16 channels of one pixel. Lanes past the last channel are undefined, and their weights
// stand for zero.

@group(0) @binding(0) var<storage, read> x: array<Chunk>;
@group(0) @binding(1) var<storage, read> weights: array<Chunk>;

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let g = gemm();
    let tap = tap_of(anchor, k);
    let chunk = block * block_chunks() + k % block_chunks();
    // The last block may hold fewer groups than the others.
    if tap.inside && (g.in_pitch % block_chunks() == 0 || chunk < g.in_pitch) { return x[tap.pixel * g.in_pitch + chunk]; }
    return Chunk(table.padding);
}

fn load_weights(start: u32, channel: u32, k: u32) -> Chunk { return weights[weight_index(start, channel, k)]; }
