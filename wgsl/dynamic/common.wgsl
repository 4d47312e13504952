// Dynamic quantization of a whole tensor. `quantize` needs the range of the values, which the kernel that wrote them
// may have found. Otherwise `range` finds it.
//
// In both, the workgroups stride over the tensor together, BURST quads to an invocation at a time.

struct Params {
    elements: u32,
    workgroups: u32,
}

const SYMMETRIC = 0u;
const BURST = 2u;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;

fn quad_count() -> u32 { return div_ceil(params.elements, 4); }

// The quad that an invocation takes in each of the BURST loads from `start` on. One past the end repeats the last.
fn burst_quad(start: u32, i: u32) -> u32 { return min(start + i * WORKGROUP, quad_count() - 1); }

// All loads are issued before any is used, so that their latencies overlap.
fn load_burst(start: u32) -> array<XQuad, BURST> {
    var found: array<XQuad, BURST>;
    for (var i = 0u; i < BURST; i++) { found[i] = x[burst_quad(start, i)]; }
    return found;
}
