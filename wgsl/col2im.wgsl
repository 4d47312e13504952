// Adds patches back into a row-major image: the adjoint of im2col.wgsl, whose window and layouts these are.
//
// An invocation writes one word. Each of its elements gathers from the windows that cover it, in a fixed
// order, so no atomics are needed and float results repeat. Integers are summed less their zero point.

struct Params {
    // The window's input is the image that this kernel writes.
    window: Window,
    channels: u32,
    // Whether each patch is a row of the input matrix, rather than a column.
    rows: u32,
    elements: u32,
}

override CHANNELS = GENERIC;
override ROWS = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read> encoding: Encoding;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;

fn gather(element: u32) -> XValue {
    let w = window();
    let channels = known(CHANNELS, params.channels);
    let taps = volume(w.kernel);
    let windows = volume(w.out_size);
    // `place.w` is image * channels + channel.
    let place = unflatten(element, w.in_size);
    let reach = place.xyz + w.pad;

    // Without dilation only every stride-th tap can cover this element, so the loop skips the others.
    let step = select(vec3u(1), w.stride, w.dilation == vec3u(1));
    let tries = (w.kernel + step - 1) / step;
    var sum = XValue(0);
    for (var i = 0u; i < volume(tries); i++) {
        let tap = reach % step + unflatten(i, tries).xyz * step;
        let corner = reach - tap * w.dilation;
        let source = corner / w.stride;
        let covers = all(tap < w.kernel) && all(corner <= reach) && all(source * w.stride == corner) && all(source < w.out_size);

        var at = (place.w * taps + flatten(tap, w.kernel)) * windows + flatten(source, w.out_size);
        if bool(known(ROWS, params.rows)) {
            let row = place.w / channels * windows + flatten(source, w.out_size);
            at = (row * channels + place.w % channels) * taps + flatten(tap, w.kernel);
        }
        // Load element 0 instead of branching, so that the loads of several iterations can overlap.
        at = select(0, at, covers);
        sum += select(XValue(0), pick_x(x[at / X_PER_WORD], at) - XValue(encoding.zero), covers);
    }
    return sum;
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let word = invocation_index(grid, thread);
    if X_TYPE != F16 {
        if word < params.elements { y[word] = bitcast<u32>(gather(word)); }
    } else if word < div_ceil(params.elements, 2) {
        y[word] = pack_f16(vec2f(f32(gather(2 * word)), f32(gather(min(2 * word + 1, params.elements - 1)))));
    }
}
