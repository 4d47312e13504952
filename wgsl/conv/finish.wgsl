// Adds up the parts of a split convolution and applies its epilogue. An invocation writes one quad.

@group(0) @binding(0) var<storage, read> parts: array<Sums>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let g = geometry();
    let index = invocation_index(grid, thread);
    let pixel = index / out_quads();
    let quad = index % out_quads();
    if pixel < g.window.pixels {
        var sums = Sums(0);
        for (var split = 0u; split < g.splits; split++) {
            // `in_pitch` is that of the parts.
            sums += parts[(split * g.window.pixels + pixel) * g.in_pitch + quad];
        }
        store_result(sums, pixel, quad, channels_of(matrix_of(pixel), quad));
    }
}
