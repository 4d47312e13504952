// Chooses the encoding that spreads a range over a byte. An invocation writes one entry of the table.
// `fit_range` in src/op/quant.rs is the host's twin of the asymmetric form.

struct Params {
    entries: u32,
    // Whether the zero point is 0 and the values run from -127 to 127.
    symmetric: u32,
}

@group(0) @binding(0) var<storage, read> minima: array<f32>;
@group(0) @binding(1) var<storage, read> maxima: array<f32>;
@group(0) @binding(2) var<storage, read_write> table: array<Encoding>;

// A range of nothing but zeros takes any scale. One that holds NaN or infinity keeps a scale that says so.
fn step_size(width: f32, steps: f32) -> f32 {
    let scale = exact_divide(width, steps);
    return select(scale, 1.0, magnitude_bits(scale) < 0x800000);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let entry = invocation_index(grid, thread);
    if entry < params.entries {
        let below = max(-minima[entry], 0.0);
        let above = max(maxima[entry], 0.0);
        if is_nan(maxima[entry]) {
            table[entry] = Encoding(nan(), 0);
        } else if bool(params.symmetric) {
            table[entry] = Encoding(step_size(max(below, above), 127.0), 0);
        } else {
            let scale = step_size(below + above, 255.0);
            table[entry] = Encoding(scale, quantize_i8(below, Encoding(scale, -128)));
        }
    }
}
