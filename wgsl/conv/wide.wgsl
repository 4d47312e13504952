// Loads inputs in chunks of 16 channels of one pixel. Lanes past the last channel are undefined, and their weights
// are zero.

@group(0) @binding(0) var<storage, read> x: array<Chunk>;

fn row_chunks() -> u32 { return window().kernel.x * geometry().block_chunks; }

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let g = geometry();
    let tap = locate(anchor, unflatten(k / g.block_chunks, g.window.kernel).xyz);
    let chunk = block * g.block_chunks + k % g.block_chunks;
    // The last block may hold fewer groups than the others.
    if tap.inside && (g.in_pitch % g.block_chunks == 0 || chunk < g.in_pitch) { return x[tap.pixel * g.in_pitch + chunk]; }
    return Chunk(table.padding);
}
