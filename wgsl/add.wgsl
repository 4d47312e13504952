// Adds two tensors of one shape, layout and type. An invocation writes one quad. Integers wrap.

struct Params {
    quads: u32,
    low: f32,
    high: f32,
}

@group(0) @binding(0) var<storage, read> a: array<YQuad>;
@group(0) @binding(1) var<storage, read> b: array<YQuad>;
@group(0) @binding(2) var<storage, read_write> y: array<YQuad>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    if quad < params.quads {
        let sum = decode_y(a[quad]) + decode_y(b[quad]);
        if Y_TYPE == I32 {
            let bounds = vec2i(to_i32(ceil(params.low)), to_i32(floor(params.high)));
            y[quad] = encode_y(vec4<YValue>(min(max(vec4i(sum), bounds.xxxx), bounds.yyyy)));
        } else {
            y[quad] = encode_y(vec4<YValue>(activate(vec4f(sum), params.low, params.high)));
        }
    }
}
