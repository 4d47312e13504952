// Copies words to or from a host application's buffer, which need not be a whole number of 16 bytes.
// An invocation writes one word.

struct Params {
    first: u32,
    words: u32,
    // An XOR mask: the top bit of each byte for u8, which is stored as the i8 that is 128 less. Else 0.
    flip: u32,
    // Whether the bytes are booleans, so that every nonzero byte becomes 1.
    truth: u32,
}

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if index < params.words {
        let word = x[params.first + index] ^ params.flip;
        y[index] = select(word, encode_i8(vec4i(decode_i8(word) != vec4i(0))), params.truth != 0);
    }
}
