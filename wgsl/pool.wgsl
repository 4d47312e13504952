// Max and average pooling over channels-last tensors. An invocation writes one quad of one output pixel. Q8 values
// are summed as integers and scaled by one multiplication, so every device gives the same bytes.

struct Params {
    window: Window,
    // The input's size with its padding on both sides.
    padded_size: vec3u,
    // Quads in a pixel of the input and of the output.
    pitch: u32,
    pooling: u32,
    // Whether max pooling requantizes to another scale or zero point.
    rescale: u32,
}

override PITCH = GENERIC;
override POOLING = GENERIC;
override RESCALE = GENERIC;

const MAX = 0u;
const AVERAGE = 1u;
const AVERAGE_WITH_PADDING = 2u;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> x_encoding: Encoding;
@group(0) @binding(2) var<storage, read> y_encoding: Encoding;
@group(0) @binding(3) var<storage, read_write> y: array<XQuad>;

alias Four = vec4<XValue>;

fn larger(a: Four, b: Four) -> Four {
    if X_TYPE == I8 { return max(a, b); }
    return select(select(max(a, b), b, are_nan(vec4f(b))), a, are_nan(vec4f(a)));
}

fn rescale(sums: vec4i, divisor: u32) -> Four {
    let ratio = exact_divide(exact_divide(x_encoding.scale, y_encoding.scale), f32(divisor));
    let range = byte_range(y_encoding, -infinity(), infinity());
    return Four(decode_i8(requantize(sums, vec4f(tame(ratio)), range)));
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let w = window();
    let pitch = known(PITCH, params.pitch);
    let pooling = known(POOLING, params.pooling);
    let index = invocation_index(grid, thread);
    if index / pitch < w.pixels {
        let anchor = anchor_of(index / pitch);
        var total = Four(0);
        if pooling == MAX { total = Four(XValue(select(-infinity(), -128.0, X_TYPE == I8))); }
        var inside = 0u;
        var padded = 0u;
        for (var k = 0u; k < volume(w.kernel); k++) {
            let position = unflatten(k, w.kernel).xyz;
            let tap = locate(anchor, position);
            padded += u32(all(anchor.corner + w.pad + position * w.dilation < params.padded_size));
            if tap.inside {
                let values = decode_x(x[tap.pixel * pitch + index % pitch]);
                total = select(total + values, larger(total, values), pooling == MAX);
                inside++;
            }
        }

        let divisor = max(select(inside, padded, pooling == AVERAGE_WITH_PADDING), 1);
        if pooling == MAX {
            if X_TYPE == I8 && bool(known(RESCALE, params.rescale)) { total = rescale(vec4i(total) - x_encoding.zero, 1); }
        } else if X_TYPE == I8 {
            total = rescale(vec4i(total) - i32(inside) * x_encoding.zero, divisor);
        } else {
            total /= XValue(divisor);
        }
        y[index] = encode_x(total);
    }
}
