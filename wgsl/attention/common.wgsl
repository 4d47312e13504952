// softmax(scale * Q K^T + mask) V in one pass over the keys. All sums are f32. A workgroup owns TILE_Q queries of one
// head, which the kernel defines. A kernel that walks the keys in tiles uses an online softmax.
//
// Q, K and V are read in place through strides. Their features are contiguous, and a whole number of quads. The
// output is [batch][query][head][feature].

struct Params {
    // In quads: the strides of the batch, the head and the position, and then the index of the first quad.
    q_strides: vec4u,
    k_strides: vec4u,
    v_strides: vec4u,
    // In elements: the strides of the batch, the head, the query and the key.
    mask_strides: vec4u,
    mask_start: u32,
    batches: u32,
    heads: u32,
    // The query heads that share a head of K and V.
    group: u32,
    queries: u32,
    keys: u32,
    key_quads: u32,
    value_quads: u32,
    scale: f32,
    // Query i sees the keys up to i + lookahead.
    lookahead: i32,
    // 0, or how the mask is read: 1 by elements, or MASK_IN_QUADS.
    mask_form: u32,
    // Whether K and V are a cache, whose `length` adds to `keys` and to `lookahead`.
    has_length: u32,
    // As `UndefinedRows` in src/op/attention.rs.
    undefined_rows: u32,
    // Always 0, which the compiler cannot know.
    zero: u32,
}

override KEY_QUADS = GENERIC;
override VALUE_QUADS = GENERIC;
override MASK_FORM = GENERIC;
override HAS_LENGTH = GENERIC;

const MASK_IN_QUADS = 2u;

const ZERO_IF_MASKED = 1u;
const ZERO = 2u;

@group(0) @binding(0) var<storage, read> q: array<XQuad>;
@group(0) @binding(1) var<storage, read> k: array<KQuad>;
@group(0) @binding(2) var<storage, read> v: array<KQuad>;
@group(0) @binding(3) var<storage, read> mask: array<XQuad>;
@group(0) @binding(4) var<storage, read> length: array<u32>;
@group(0) @binding(5) var<storage, read_write> y: array<XQuad>;

fn earlier_keys() -> u32 { return select(0, length[0], bool(known(HAS_LENGTH, params.has_length))); }
fn key_count() -> u32 { return earlier_keys() + params.keys; }
fn lookahead() -> i32 { return i32(earlier_keys()) + params.lookahead; }

// A workgroup's share of the problem.
struct Work {
    batch: u32,
    head: u32,
    first_query: u32,
    // The keys that any of its queries sees.
    keys: u32,
}

fn find_work(index: u32) -> Work {
    let tiles = div_ceil(params.queries, TILE_Q);
    let batch = index / tiles / params.heads;
    let first_query = index % tiles * TILE_Q;
    let seen = u32(clamp(i32(first_query + TILE_Q) + lookahead(), 0, i32(key_count())));
    return Work(batch, index / tiles % params.heads, first_query, select(0, seen, batch < params.batches));
}

fn head_start(strides: vec4u, batch: u32, head: u32) -> u32 { return strides.w + batch * strides.x + head * strides.y; }

fn mask_form() -> u32 { return known(MASK_FORM, params.mask_form); }

fn mask_start(work: Work) -> u32 { return params.mask_start + work.batch * params.mask_strides.x + work.head * params.mask_strides.y; }

fn mask_at(at: u32) -> f32 { return pick_x(bitcast<u32>(mask[at / 4][at % 4 / X_PER_WORD]), at); }

fn are_minus_infinity(four: vec4f) -> vec4<bool> { return bitcast<vec4u>(four) == vec4u(SIGN_BIT | INFINITY_BITS); }

// exp(score - maximum), and 0 for a hidden key even while the maximum is -infinity too.
fn weights_of(scores: vec4f, maxima: vec4f) -> vec4f {
    return select(exp(scores - maxima), vec4f(0), are_minus_infinity(scores));
}

// `total` is the softmax's denominator: 0 if the query saw no key, and NaN if a score was NaN or +infinity.
fn finished(sums: vec4f, total: f32) -> vec4f {
    if is_nan(total) { return vec4f(select(nan(), 0.0, params.undefined_rows == ZERO)); }
    if total == 0 { return vec4f(select(nan(), 0.0, params.undefined_rows >= ZERO_IF_MASKED)); }
    return sums * (1.0 / total);
}
