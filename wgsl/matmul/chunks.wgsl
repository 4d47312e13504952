// Loads the chunks of a matrix product's sides.
//
// Unless IRREGULAR, every chunk is whole, contiguous and aligned, and takes one load. Otherwise a side may be gathered term
// by term, and the terms past the end of a sum are cleared.

@group(0) @binding(0) var<storage, read> x: array<vec4u>;
@group(0) @binding(1) var<storage, read> weights: array<vec4u>;

fn depth_chunks() -> u32 { return div_ceil(gemm().block_inputs, CHUNK_TERMS); }

fn weights_start(matrix: u32) -> u32 { return matrix_start(params.sides.right, place_of(matrix * gemm().matrix_rows)); }

fn per_word(side: u32) -> u32 { return select(W_PER_WORD, X_PER_WORD, side == LEFT); }

fn word_at(side: u32, index: u32) -> u32 {
    if side == LEFT { return x[index / 4][index % 4]; }
    return weights[index / 4][index % 4];
}

fn four_words_at(side: u32, index: u32) -> vec4u {
    if side == LEFT { return x[index]; }
    return weights[index];
}

// The bits of one term, in the place that `lane` gives it in a word. One past the end repeats the last.
fn term_bits(side: u32, start: u32, first_term: u32, lane: u32) -> u32 {
    let width = 32 / per_word(side);
    let at = start + min(first_term + lane, gemm().block_inputs - 1) * select(params.sides.right_step, params.sides.left_step, side == LEFT);
    return ((word_at(side, at / per_word(side)) >> (at % per_word(side) * width)) & (0xffffffffu >> (32 - width))) << (lane * width);
}

// This and `chunk_words` have no loops, since Mesa 22 counts their iterations against a limit.
fn gather_word(side: u32, start: u32, first_term: u32) -> u32 {
    var bits = term_bits(side, start, first_term, 0);
    if per_word(side) > 1 { bits |= term_bits(side, start, first_term, 1); }
    if per_word(side) > 2 { bits |= term_bits(side, start, first_term, 2) | term_bits(side, start, first_term, 3); }
    return bits;
}

// Chunk `k` of the sum whose first term is at `start`, as it would be stored: in one, two or four words.
fn chunk_words(side: u32, start: u32, k: u32) -> vec4u {
    let words = CHUNK_TERMS / per_word(side);
    let first = k * CHUNK_TERMS;
    let at = start / CHUNK_TERMS + k;
    var found = vec4u(0);
    if bool(IRREGULAR) && (known(GATHERED, params.sides.gathered) & side) != 0 {
        found.x = gather_word(side, start, first);
        if words > 1 { found.y = gather_word(side, start, first + per_word(side)); }
        if words > 2 { found = vec4u(found.xy, gather_word(side, start, first + 2 * per_word(side)), gather_word(side, start, first + 3 * per_word(side))); }
    } else if words == 1 {
        found.x = word_at(side, at);
    } else {
        found = four_words_at(side, at * words / 4);
        found = select(found, found.zwzw, words == 2 && at % 2 == 1);
    }
    if !bool(IRREGULAR) || gemm().block_inputs % CHUNK_TERMS == 0 { return found; }

    let bits = min(gemm().block_inputs - first, CHUNK_TERMS) * 32 / per_word(side);
    let partial = select(vec4u(0), vec4u((1u << (bits % 32)) - 1), is_lane(bits / 32));
    return found & select(partial, vec4u(0xffffffff), LANE < vec4u(bits / 32));
}

fn load_input(anchor: Anchor, block: u32, k: u32) -> Chunk { return inputs_of(chunk_words(LEFT, anchor, k)); }

fn load_weights(start: u32, channel: u32, k: u32) -> Chunk {
    return weights_of(chunk_words(RIGHT, start + channel * known(COLUMN_STRIDE, params.sides.column_stride), k), channel);
}
