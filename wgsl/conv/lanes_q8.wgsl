// The direct kernel's products for bytes.

// A dot product with three weights masked away is one instruction, where unpacking both bytes takes more.
fn multiply_lanes(inputs: u32, weights: u32, zeros: vec4i) -> vec4i {
    let products = vec4i(
        dot_i8(inputs, weights & 0xff),
        dot_i8(inputs, weights & 0xff00),
        dot_i8(inputs, weights & 0xff0000),
        dot_i8(inputs, weights & 0xff000000),
    );
    if bool(ASYMMETRIC) { return products - zeros * decode_i8(inputs); }
    return products;
}
