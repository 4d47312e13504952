// Finds the input pixel under each tap of a sliding window. The WGSL version, wgsl/window.wgsl, explains the fields.

layout(constant_id = 100) const uint AXES = GENERIC;
layout(constant_id = 101) const uint TRANSPOSED = GENERIC;
layout(constant_id = 102) const uint KERNEL_X = GENERIC;
layout(constant_id = 103) const uint KERNEL_Y = GENERIC;
layout(constant_id = 104) const uint KERNEL_Z = GENERIC;
layout(constant_id = 105) const uint STRIDE_X = GENERIC;
layout(constant_id = 106) const uint STRIDE_Y = GENERIC;
layout(constant_id = 107) const uint STRIDE_Z = GENERIC;
layout(constant_id = 108) const uint DILATION_X = GENERIC;
layout(constant_id = 109) const uint DILATION_Y = GENERIC;
layout(constant_id = 110) const uint DILATION_Z = GENERIC;
layout(constant_id = 111) const uint PAD_X = GENERIC;
layout(constant_id = 112) const uint PAD_Y = GENERIC;
layout(constant_id = 113) const uint PAD_Z = GENERIC;

struct Window {
    uvec3 in_size;
    uint pixels;
    uvec3 out_size;
    uint axes;
    uvec3 kernel;
    uint transposed;
    uvec3 stride;
    uint inverse_x;
    uvec3 dilation;
    uint inverse_y;
    uvec3 pad;
    uint inverse_z;
};

uvec3 known(uvec3 constant, uvec3 pushed) { return mix(constant, pushed, equal(constant, uvec3(GENERIC))); }

Window specialize(Window w) {
    w.axes = known(AXES, w.axes);
    w.transposed = known(TRANSPOSED, w.transposed);
    w.kernel = known(uvec3(KERNEL_X, KERNEL_Y, KERNEL_Z), w.kernel);
    w.stride = known(uvec3(STRIDE_X, STRIDE_Y, STRIDE_Z), w.stride);
    w.dilation = known(uvec3(DILATION_X, DILATION_Y, DILATION_Z), w.dilation);
    w.pad = known(uvec3(PAD_X, PAD_Y, PAD_Z), w.pad);
    bvec3 exists = lessThan(uvec3(0, 1, 2), uvec3(w.axes));
    w.in_size = mix(uvec3(1), w.in_size, exists);
    w.out_size = mix(uvec3(1), w.out_size, exists);
    return w;
}

struct Anchor {
    uvec3 corner;
    uint pixel;
};

// The remainder and the quotient, by multiplying with the reciprocal. A plain division takes four times the
// instructions, and would delay the first loads.
uvec2 divide(uint value, uint divisor, uint inverse) {
    uint quotient, fraction;
    umulExtended(value, inverse, quotient, fraction);
    uint rest = value - quotient * divisor;
    return rest < divisor ? uvec2(rest, quotient) : uvec2(rest - divisor, quotient + 1);
}

// A pixel's position in the output, and its image.
uvec4 place_of_pixel(Window w, uint output_pixel) {
    uvec4 place = uvec4(0, 0, 0, output_pixel);
    if (w.axes > 0) place.xw = divide(place.w, w.out_size.x, w.inverse_x);
    if (w.axes > 1) place.yw = divide(place.w, w.out_size.y, w.inverse_y);
    if (w.axes > 2) place.zw = divide(place.w, w.out_size.z, w.inverse_z);
    return place;
}

Anchor anchor_at(Window w, uvec4 place) {
    uint first = place.w * w.in_size.x * w.in_size.y * w.in_size.z;
    if (w.transposed != 0) return Anchor(place.xyz - w.pad, first);
    uvec3 corner = place.xyz * w.stride - w.pad;
    return Anchor(corner, first + flatten(corner, w.in_size));
}

struct Tap {
    bool inside;
    uint pixel;
};

// NVIDIA's compiler passes the lanes of `all(lessThan(..))` through registers, at twice the instructions.
bool within(uvec3 position, uvec3 size) { return position.x < size.x && position.y < size.y && position.z < size.z; }

Tap locate(Window w, Anchor anchor, uvec3 tap) {
    uvec3 offset = tap * w.dilation, position = anchor.corner + offset;
    if (w.transposed != 0) {
        uvec3 source = position / w.stride;
        return Tap(source * w.stride == position && within(source, w.in_size), anchor.pixel + flatten(source, w.in_size));
    }
    return Tap(within(position, w.in_size), anchor.pixel + flatten(offset, w.in_size));
}
