// Where a convolution's operands lie, for gemm/common.wgsl. spirv/conv.glsl is the GLSL version.
//
// Input and output are channels-last, and the weights are packed by pack.wgsl. `in_pitch` counts loads, and `block_inputs`
// channels.
//
// In a transposed convolution of stride s, only every s-th tap of a window lands on an input pixel, and which ones do
// depends on the output's position modulo s: its phase. If PHASED, each phase is a matrix that holds only its own taps.
// The rows are then [phase][image][position / s], and those past the output's edge are not stored.

struct Params {
    window: Window,
    gemm: Gemm,
}

// The phases along each axis. `period` in src/kernel/conv/phases.rs follows the same rule.
fn periods() -> vec3u {
    let w = window();
    let phased = select(vec3u(1), select(vec3u(1), w.stride, w.stride <= w.kernel), w.dilation == vec3u(1));
    return select(vec3u(1), phased, bool(PHASED));
}

// The taps along each axis that one row sums.
fn row_kernel() -> vec3u { return (window().kernel + periods() - 1) / periods(); }

// A row's position in the output, and its image.
fn place_of(row: u32) -> vec4u {
    if !bool(PHASED) { return unflatten(row, window().out_size); }
    let place = unflatten(row % gemm().matrix_rows, (window().out_size + periods() - 1) / periods());
    return vec4u(place.xyz * periods() + unflatten(matrix_of(row), periods()).xyz, place.w);
}

fn anchor_of_row(row: u32) -> Anchor {
    let place = place_of(row);
    return anchor_at(place.xyz, place.w);
}

// `tap` is a position in the `row_kernel`.
fn locate_in_row(anchor: Anchor, tap: vec3u) -> Tap {
    if !bool(PHASED) { return locate(anchor, tap); }
    let kernel = window().kernel;
    // The corner may lie before the input by less than a kernel, so whole periods are added to it first.
    let first = periods() - 1 - (anchor.corner + kernel * periods() - 1) % periods();
    let found = locate(anchor, first + tap * periods());
    return Tap(found.inside && all(first + tap * periods() < kernel), found.pixel);
}

fn row_count() -> u32 { return params.window.pixels; }

const DROPS_ROWS = PHASED != 0;

fn output_row(row: u32) -> u32 {
    if !bool(PHASED) { return row; }
    let place = place_of(row);
    let size = window().out_size;
    return select(NO_ROW, place.w * volume(size) + flatten(place.xyz, size), all(place.xyz < size));
}

// As `pitch` in src/kernel/array.rs.
fn residual_pitch() -> u32 { return select(out_quads(), div_ceil(out_quads(), 4) * 4, Y_TYPE == I8 && out_quads() > 1); }

fn input_entry(row: u32) -> u32 { return 0; }
