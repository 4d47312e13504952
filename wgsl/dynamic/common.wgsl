// Dynamic quantization of a whole tensor. `quantize` needs the range of the values, which the kernel that wrote them
// may have found. Otherwise `range` finds it. In both, the workgroups stride over the tensor together.

struct Params {
    elements: u32,
    workgroups: u32,
}

const SYMMETRIC = 0u;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;

fn quad_count() -> u32 { return div_ceil(params.elements, 4); }
