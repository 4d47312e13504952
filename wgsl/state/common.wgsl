// What the kernels that append to a cache share: its layout, and the new queries, keys and values.
//
// The cache is f16, as [keys, values][key head][position][feature]. A chunk is eight features. Heads are numbered
// through all three operands: those of the queries, then of the keys, then of the values.

struct Params {
    // In elements: the strides of the head, the token and the feature, and then the index of the first element.
    q_strides: vec4u,
    k_strides: vec4u,
    v_strides: vec4u,
    tokens: u32,
    heads: u32,
    key_heads: u32,
    features: u32,
    capacity: u32,
    // The pairs of features that are rotated, and whether a pair is two neighbours.
    pairs: u32,
    neighbours: u32,
    // The workgroups that share one head's earlier keys when decoding.
    splits: u32,
    scale: f32,
}

override FEATURES = GENERIC;
override PAIRS = GENERIC;
override NEIGHBOURS = GENERIC;

@group(0) @binding(0) var<storage, read> q: array<f32>;
@group(0) @binding(1) var<storage, read> k: array<f32>;
@group(0) @binding(2) var<storage, read> v: array<f32>;
// [position][pair]: a cosine and a sine.
@group(0) @binding(3) var<storage, read> rotations: array<vec2f>;
@group(0) @binding(4) var<storage, read> length: array<u32>;
@group(0) @binding(5) var<storage, read_write> cache: array<vec4u>;
@group(0) @binding(6) var<storage, read_write> y: array<vec4f>;

fn head_chunks() -> u32 { return known(FEATURES, params.features) / 8; }

// The position of the first new token. The host has checked that there is room, and the clamp is a second guard.
fn first_position() -> u32 { return min(length[0], params.capacity - params.tokens); }

// `head` counts from the first head of the keys.
fn cache_index(head: u32, position: u32, chunk: u32) -> u32 { return (head * params.capacity + position) * head_chunks() + chunk; }

fn load_new(head: u32, token: u32, feature: u32) -> f32 {
    let key_head = head - params.heads;
    if head < params.heads { return q[dot(params.q_strides, vec4u(head, token, feature, 1))]; }
    if key_head < params.key_heads { return k[dot(params.k_strides, vec4u(key_head, token, feature, 1))]; }
    return v[dot(params.v_strides, vec4u(key_head - params.key_heads, token, feature, 1))];
}

// A feature of a new token, rotated if it is a query's or a key's.
fn load_rotated(head: u32, token: u32, feature: u32) -> f32 {
    let pairs = known(PAIRS, params.pairs);
    let own = load_new(head, token, feature);
    if feature >= 2 * pairs || head >= params.heads + params.key_heads { return own; }
    let neighbours = bool(known(NEIGHBOURS, params.neighbours));
    let distance = select(pairs, 1, neighbours);
    let is_second = select(feature >= pairs, feature % 2 == 1, neighbours);
    let first = select(feature, feature - distance, is_second);
    let partner = load_new(head, token, select(first + distance, first, is_second));
    let rotation = rotations[(first_position() + token) * pairs + select(first, first / 2, neighbours)];
    return own * rotation.x + partner * select(-rotation.y, rotation.y, is_second);
}

fn encode_chunk(low: vec4f, high: vec4f) -> vec4u { return vec4u(encode_f16(low), encode_f16(high)); }
