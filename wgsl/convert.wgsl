// Changes the type of every element: casts, quantizes or dequantizes. An invocation writes one quad.
//
// Both tensors are rows of quads, with pitches that may differ. A row is a pixel of a channels-last tensor;
// a row-major tensor has rows of one quad.

struct Params {
    quads: u32,
    x_pitch: u32,
    y_pitch: u32,
    // Element i of the output uses entry min(i / run % period, entries - 1) of the table.
    run: u32,
    period: u32,
    entries: u32,
    // For block quantization, the number of consecutive positions along the axis that share a table entry. Else 0.
    block: u32,
    // What a cast adds to a stored input and takes from a stored output: 128 for u8.
    x_offset: i32,
    y_offset: i32,
}

override X_PITCH = GENERIC;
override Y_PITCH = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;
@group(0) @binding(1) var<storage, read> table: array<Encoding>;
@group(0) @binding(2) var<storage, read_write> y: array<YQuad>;

const FROM_FLOAT = X_TYPE == F32 || X_TYPE == F16;
const TO_FLOAT = Y_TYPE == F32 || Y_TYPE == F16;

// As Rust's `as`: a float saturates, an integer wraps.
fn cast_value(value: XValue) -> YValue {
    if FROM_FLOAT && TO_FLOAT { return YValue(value); }
    if !FROM_FLOAT { return YValue(i32(value) + params.x_offset - params.y_offset); }
    let whole = to_i32(f32(value));
    if Y_TYPE == I32 { return YValue(whole); }
    return YValue(clamp(whole, params.y_offset - 128, params.y_offset + 127) - params.y_offset);
}

fn convert(value: XValue, encoding: Encoding) -> YValue {
    if !bool(ENCODED) { return cast_value(value); }
    if Y_TYPE == I32 { return YValue(quantize_i32(f32(value), encoding)); }
    // The distance between two i32 always fits a u32.
    let below = i32(value) < encoding.zero;
    let distance = f32(bitcast<u32>(select(i32(value) - encoding.zero, encoding.zero - i32(value), below)));
    return YValue(select(distance, -distance, below) * encoding.scale);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = invocation_index(grid, thread);
    let x_pitch = known(X_PITCH, params.x_pitch);
    let y_pitch = known(Y_PITCH, params.y_pitch);
    if quad < params.quads {
        let values = decode_x(x[quad / y_pitch * x_pitch + min(quad % y_pitch, x_pitch - 1)]);
        var entry = vec4u(0);
        if params.block != 0 {
            let element = quad * 4 + LANE;
            let line = element / params.run;
            let block = line / params.period * div_ceil(params.period, params.block) + line % params.period / params.block;
            entry = min(block * params.run + element % params.run, vec4u(params.entries - 1));
        } else if params.entries > 1 {
            entry = min((quad * 4 + LANE) / params.run % params.period, vec4u(params.entries - 1));
        }
        let a = table[entry.x];
        let b = table[entry.y];
        let c = table[entry.z];
        let d = table[entry.w];
        if bool(ENCODED) && Y_TYPE == I8 {
            let bytes = quantize_lanes(vec4f(values), vec4(a.scale, b.scale, c.scale, d.scale), vec4(a.zero, b.zero, c.zero, d.zero));
            y[quad] = encode_y(vec4<YValue>(bytes));
        } else {
            y[quad] = encode_y(vec4(convert(values.x, a), convert(values.y, b), convert(values.z, c), convert(values.w, d)));
        }
    }
}
