// Finds the range of a kernel's results as it writes them, for a dynamic quantization. unmeasured.wgsl takes this file's
// place where none follows.
//
// `range` is a state of reduce/span.wgsl, which an earlier dispatch has cleared. The host sets RANGE_BINDING.

@group(0) @binding(RANGE_BINDING) var<storage, read_write> range: array<atomic<u32>, 2>;
var<workgroup> workgroup_range: array<atomic<u32>, 2>;

// Among the bits of floats, the largest u32 is the most negative float, and the largest i32 is the most positive.
var<private> most_negative: u32;
var<private> most_positive: i32;

fn measure(four: vec4f, is_element: vec4<bool>) {
    // Zero is part of every range, so it can stand in for junk.
    let bits = select(vec4u(0), bitcast<vec4u>(four), is_element);
    let signed_bits = bitcast<vec4i>(bits);
    most_negative = max(most_negative, max(max(bits.x, bits.y), max(bits.z, bits.w)));
    most_positive = max(most_positive, max(max(signed_bits.x, signed_bits.y), max(signed_bits.z, signed_bits.w)));
}

// Every invocation of the workgroup must call this together, once.
fn store_range(thread: u32) {
    if thread < 2 { atomicStore(&workgroup_range[thread], 0u); }
    workgroupBarrier();
    atomicMax(&workgroup_range[0], max(most_negative, SIGN_BIT) - SIGN_BIT);
    atomicMax(&workgroup_range[1], u32(most_positive));
    workgroupBarrier();
    if thread < 2 { atomicMax(&range[thread], atomicLoad(&workgroup_range[thread])); }
}
