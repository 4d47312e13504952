// Reads a region of a texture into normalized planes of [channels][height][width]. Each position in a row is a
// weighted sum of `taps` texels, which the host lists. An invocation writes one pixel.

struct Params {
    // f32 values, passed as their bits.
    mean: vec4u,
    deviation: vec4u,
    top: u32,
    left: u32,
    height: u32,
    width: u32,
    channels: u32,
    taps: u32,
    // Whether the texture has only a red component.
    grey: u32,
    srgb: u32,
}

@group(0) @binding(0) var x: texture_2d<f32>;
@group(0) @binding(1) var<storage, read> indices: array<u32>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

// Rec. 709, as sRGB has it.
const LUMA = vec3f(0.2126, 0.7152, 0.0722);

// Networks are trained on the bytes of a file, so this undoes the decoding that a load applies to sRGB.
fn as_stored(texel: vec4f) -> vec4f {
    if params.srgb == 0 { return texel; }
    let curve = 1.055 * pow(max(texel.rgb, vec3f(0.0031308)), vec3f(1 / 2.4)) - 0.055;
    let encoded = select(curve, 12.92 * texel.rgb, texel.rgb <= vec3f(0.0031308));
    return vec4f(round(encoded * 255) / 255, texel.a);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let pixel = invocation_index(grid, thread);
    let pixels = params.height * params.width;
    if pixel < pixels {
        let first = pixel % params.width * params.taps;
        var colour = vec4f(0);
        for (var tap = first; tap < first + params.taps; tap++) {
            if weights[tap] != 0 {
                let at = vec2u(params.left + indices[tap], params.top + pixel / params.width);
                colour += weights[tap] * as_stored(textureLoad(x, at, 0));
            }
        }
        if params.grey != 0 {
            colour = colour.rrra;
        } else if params.channels == 1 {
            colour.r = dot(colour.rgb, LUMA);
        }
        colour = (colour - bitcast<vec4f>(params.mean)) / bitcast<vec4f>(params.deviation);
        for (var channel = 0u; channel < params.channels; channel++) {
            y[channel * pixels + pixel] = lane_of(colour, channel);
        }
    }
}
