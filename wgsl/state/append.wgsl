// Stores new keys and values in the cache, and writes the rotated queries as [token][head][feature].
// An invocation owns one chunk of one head.

fn load_quad(head: u32, token: u32, first: u32) -> vec4f {
    return vec4f(
        load_rotated(head, token, first), load_rotated(head, token, first + 1),
        load_rotated(head, token, first + 2), load_rotated(head, token, first + 3),
    );
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let all_heads = params.heads + 2 * params.key_heads;
    let chunk = index % head_chunks();
    let head = index / head_chunks() % all_heads;
    let token = index / head_chunks() / all_heads;
    if token < params.tokens {
        let low = load_quad(head, token, 8 * chunk);
        let high = load_quad(head, token, 8 * chunk + 4);
        if head < params.heads {
            let at = 2 * ((token * params.heads + head) * head_chunks() + chunk);
            y[at] = low;
            y[at + 1] = high;
        } else {
            cache[cache_index(head - params.heads, first_position() + token, chunk)] = encode_chunk(low, high);
        }
    }
}
