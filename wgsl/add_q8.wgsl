// Adds two Q8 tensors of one shape and layout into a third. An invocation writes 16 bytes.

struct Params {
    chunks: u32,
}

@group(0) @binding(0) var<storage, read> a: array<vec4u>;
@group(0) @binding(1) var<storage, read> b: array<vec4u>;
@group(0) @binding(2) var<storage, read> plan: AddPlan;
@group(0) @binding(3) var<storage, read_write> y: array<vec4u>;

fn add_words(p: u32, q: u32) -> u32 { return add_bytes(decode_i8(p), decode_i8(q), plan); }

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let chunk = invocation_index(grid, thread);
    if chunk < params.chunks {
        let p = a[chunk];
        let q = b[chunk];
        y[chunk] = vec4u(add_words(p.x, q.x), add_words(p.y, q.y), add_words(p.z, q.z), add_words(p.w, q.w));
    }
}
