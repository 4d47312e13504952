// Finds the input pixel under each tap (kernel position) of a sliding window. spirv/window.glsl is the GLSL version.
//
// Vectors hold one value for each spatial axis, innermost first. Positions are unsigned and wrap, so one
// comparison with the input's size catches the padding on both sides.
//
// A transposed convolution is a plain one, with its kernel flipped, over an input that has `stride - 1` holes
// between its pixels. The host flips the kernel and works out the padding.

override AXES = GENERIC;
override TRANSPOSED = GENERIC;
override KERNEL_X = GENERIC;
override KERNEL_Y = GENERIC;
override KERNEL_Z = GENERIC;
override STRIDE_X = GENERIC;
override STRIDE_Y = GENERIC;
override STRIDE_Z = GENERIC;
override DILATION_X = GENERIC;
override DILATION_Y = GENERIC;
override DILATION_Z = GENERIC;
override PAD_X = GENERIC;
override PAD_Y = GENERIC;
override PAD_Z = GENERIC;

// The head of every parameter block that has a window.
struct Window {
    in_size: vec3u,
    // Output pixels over the whole batch, or the rows of a convolution that runs by phases.
    pixels: u32,
    out_size: vec3u,
    // Spatial axes. A pointwise convolution passes 0, and so treats every pixel as an image of its own.
    axes: u32,
    kernel: vec3u,
    transposed: u32,
    stride: vec3u,
    // The `inverse_` fields use the padding after each vec3. They hold (2^32 - 1) / out_size, for division by
    // multiplication. Only the SPIR-V kernels use them, since WGSL has no 64-bit product.
    inverse_x: u32,
    dilation: vec3u,
    inverse_y: u32,
    pad: vec3u,
    inverse_z: u32,
}

fn window() -> Window {
    var w = params.window;
    w.axes = known(AXES, w.axes);
    w.transposed = known(TRANSPOSED, w.transposed);
    w.kernel = known3(vec3u(KERNEL_X, KERNEL_Y, KERNEL_Z), w.kernel);
    w.stride = known3(vec3u(STRIDE_X, STRIDE_Y, STRIDE_Z), w.stride);
    w.dilation = known3(vec3u(DILATION_X, DILATION_Y, DILATION_Z), w.dilation);
    w.pad = known3(vec3u(PAD_X, PAD_Y, PAD_Z), w.pad);
    // The host already sets unused axes to 1. Repeating that here lets the compiler fold them in a specialized
    // pipeline.
    let exists = LANE.xyz < vec3u(w.axes);
    w.in_size = select(vec3u(1), w.in_size, exists);
    w.out_size = select(vec3u(1), w.out_size, exists);
    return w;
}

// Where the window of one output pixel lies.
struct Anchor {
    // The position of its first tap.
    corner: vec3u,
    // The index of the input pixel under `corner`. For a transposed convolution, that of the image's first pixel.
    pixel: u32,
}

fn anchor_at(position: vec3u, image: u32) -> Anchor {
    let w = window();
    let first = image * volume(w.in_size);
    if bool(w.transposed) { return Anchor(position - w.pad, first); }
    let corner = position * w.stride - w.pad;
    return Anchor(corner, first + flatten(corner, w.in_size));
}

fn anchor_of(output_pixel: u32) -> Anchor {
    let place = unflatten(output_pixel, window().out_size);
    return anchor_at(place.xyz, place.w);
}

struct Tap {
    // False in the padding, and in the holes of a transposed convolution.
    inside: bool,
    pixel: u32,
}

// `tap` is a position in the kernel.
fn locate(anchor: Anchor, tap: vec3u) -> Tap {
    let w = window();
    let offset = tap * w.dilation;
    let position = anchor.corner + offset;
    if bool(w.transposed) {
        let source = position / w.stride;
        let inside = all(source * w.stride == position) && all(source < w.in_size);
        return Tap(inside, anchor.pixel + flatten(source, w.in_size));
    }
    return Tap(all(position < w.in_size), anchor.pixel + flatten(offset, w.in_size));
}
