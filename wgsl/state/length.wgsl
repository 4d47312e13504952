// Sets a cache's length, or adds to it.

struct Params {
    keep: u32,
    add: u32,
}

@group(0) @binding(0) var<storage, read_write> length: array<u32>;

@compute @workgroup_size(1)
fn main() { length[0] = params.keep * length[0] + params.add; }
