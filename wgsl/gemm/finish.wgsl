// Adds up the parts of split sums and applies the epilogue. An invocation writes one quad.

@group(0) @binding(0) var<storage, read> parts: array<Sums>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let row = index / out_quads();
    let quad = index % out_quads();
    if row < row_count() {
        var sums = Sums(0);
        for (var split = 0u; split < gemm().splits; split++) { sums += parts[split * row_count() * out_quads() + index]; }
        store_result(sums, row, quad, channels_of(matrix_of(row), quad));
    }
}
