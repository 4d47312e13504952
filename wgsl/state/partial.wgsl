// Attention over some of the keys. Partial results merge in any order.

struct Partial {
    // The highest score, and the sum of exp(score - highest).
    highest: f32,
    total: f32,
    // Four features of the values, summed with those weights.
    sums: vec4f,
}

// Stands for the highest of no scores. Unlike -infinity, it can be subtracted from itself.
const NO_SCORE = -3e38;

fn merge_partials(a: Partial, b: Partial) -> Partial {
    let highest = max(a.highest, b.highest);
    let weights = exp(vec2f(a.highest, b.highest) - highest);
    return Partial(highest, dot(weights, vec2f(a.total, b.total)), a.sums * weights.x + b.sums * weights.y);
}

// The earlier keys are walked in tiles of this many.
const TILE_KEYS = WORKGROUP;

// How many splits have a key. The first always has the new one.
fn busy_splits(earlier_keys: u32, splits: u32) -> u32 { return clamp(div_ceil(earlier_keys, TILE_KEYS), 1, splits); }

// The decoding kernel hands its parts to the merging one as [head][split][quad]. A last quad holds `highest` and `total`.
fn part_index(head: u32, split: u32, splits: u32, quads: u32) -> u32 { return (head * splits + split) * (quads + 1); }
