// Loads inputs of at most four int8 channels, as in the first layer of an image model. A pixel is one word, so a
// chunk is four neighbouring taps of a kernel row. Rows are padded to whole chunks with weights that stand for zero.

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> weights: array<Chunk>;

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk {
    let first = unflatten(k, vec3u(row_chunks(), window().kernel.yz)).xyz;
    var chunk = Chunk(table.padding);
    for (var lane = 0u; lane < 4; lane++) {
        let tap = locate(anchor, vec3u(first.x * 4 + lane, first.yz));
        if tap.inside { chunk = select(chunk, Chunk(x[tap.pixel]), is_lane(lane)); }
    }
    return chunk;
}

fn load_weights(start: u32, channel: u32, k: u32) -> Chunk { return weights[weight_index(start, channel, k)]; }
