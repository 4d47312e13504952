// Fills a buffer with zeros.

struct Params {
    chunks: u32,
}

@group(0) @binding(0) var<storage, read_write> y: array<vec4u>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let chunk = workgroup_index(grid) * WORKGROUP + thread;
    if chunk < params.chunks { y[chunk] = vec4u(0); }
}
