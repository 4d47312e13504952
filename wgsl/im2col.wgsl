// Copies the taps of every window into a matrix, and quantizes them on the way if the types ask for it.
// A patch lists its channels, and within each its taps. The output is columns, [image][patch element][window],
// or rows, [window][row_pitch].
//
// An invocation writes one quad. If ALIGNED, the output is columns and a quad is four windows of one image:
// then an invocation finds those once, and writes their quad for a run of taps.

struct Params {
    window: Window,
    channels: u32,
    // Elements in a pixel of a channels-last input, or 0 for a row-major one.
    in_pitch: u32,
    // 0 for columns.
    row_pitch: u32,
    // The window of the first row.
    first_window: u32,
    elements: u32,
}

override CHANNELS = GENERIC;
override IN_PITCH = GENERIC;
override ROW_PITCH = GENERIC;

@group(0) @binding(0) var<storage, read> x: array<u32>;
// The output's encoding. Padding reads its zero point.
@group(0) @binding(1) var<storage, read> encoding: Encoding;
@group(0) @binding(2) var<storage, read_write> y: array<YQuad>;

// One channel of one window.
struct Source {
    anchor: Anchor,
    // A pixel's element is at pixel * scale + offset.
    scale: u32,
    offset: u32,
}

fn channels() -> u32 { return known(CHANNELS, params.channels); }

fn source_of(window_index: u32, channel: u32) -> Source {
    let place = unflatten(window_index, window().out_size);
    let in_pitch = known(IN_PITCH, params.in_pitch);
    if in_pitch == 0 { return Source(anchor_at(place.xyz, place.w * channels() + channel), 1, 0); }
    return Source(anchor_at(place.xyz, place.w), in_pitch, channel);
}

fn fetch(source: Source, tap_index: u32) -> XValue {
    let tap = locate(source.anchor, unflatten(tap_index, window().kernel).xyz);
    let at = select(0, tap.pixel * source.scale + source.offset, tap.inside);
    return select(XValue(select(0, encoding.zero, X_TYPE == Y_TYPE)), pick_x(x[at / X_PER_WORD], at), tap.inside);
}

fn stored(four: vec4<XValue>) -> YQuad {
    if X_TYPE == Y_TYPE { return encode_y(vec4<YValue>(four)); }
    return encode_y(vec4<YValue>(quantize_quad(vec4f(four), encoding)));
}

// Returns element `index` of the output. Indices in the padding of a row or of the buffer are clamped, so that the
// load stays in bounds.
fn element(index: u32) -> XValue {
    let w = window();
    let taps = volume(w.kernel);
    let row_pitch = known(ROW_PITCH, params.row_pitch);
    let at = min(index, params.elements - 1);
    if row_pitch != 0 {
        let k = min(at % row_pitch, channels() * taps - 1);
        return fetch(source_of(params.first_window + at / row_pitch, k / taps), k % taps);
    }
    let place = unflatten(at, vec3u(volume(w.out_size), taps, channels()));
    return fetch(source_of(place.w * volume(w.out_size) + place.x, place.z), place.y);
}

fn write_run(index: u32) {
    let w = window();
    let taps = volume(w.kernel);
    let row_quads = volume(w.out_size) / 4;
    let place = unflatten(index, vec3u(row_quads, div_ceil(taps, RUN), channels()));
    let first = (place.w * row_quads + place.x) * 4;
    if first < w.pixels {
        let a = source_of(first, place.z);
        let b = source_of(first + 1, place.z);
        let c = source_of(first + 2, place.z);
        let d = source_of(first + 3, place.z);
        for (var i = 0u; i < min(RUN, taps); i++) {
            let tap = place.y * RUN + i;
            if tap < taps {
                let row = (place.w * channels() + place.z) * taps + tap;
                y[row * row_quads + place.x] = stored(vec4(fetch(a, tap), fetch(b, tap), fetch(c, tap), fetch(d, tap)));
            }
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    if bool(ALIGNED) {
        write_run(index);
    } else if index < div_ceil(params.elements, 4) {
        y[index] = stored(vec4(element(index * 4), element(index * 4 + 1), element(index * 4 + 2), element(index * 4 + 3)));
    }
}
