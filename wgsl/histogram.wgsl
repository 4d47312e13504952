// Counts values in BINS equal bins. A workgroup counts one stretch of the input, and writes a histogram of its own.

struct Params {
    elements: u32,
    // The elements in a stretch.
    span: u32,
    low: f32,
    bins_per_unit: f32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

var<workgroup> counts: array<atomic<u32>, BINS>;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let first = workgroup_index(grid) * params.span;
    for (var bin = thread; bin < BINS; bin += WORKGROUP) { atomicStore(&counts[bin], 0); }
    workgroupBarrier();
    for (var at = first + thread; at < min(first + params.span, params.elements); at += WORKGROUP) {
        atomicAdd(&counts[clamp(to_i32((x[at] - params.low) * params.bins_per_unit), 0, i32(BINS) - 1)], 1);
    }
    workgroupBarrier();
    for (var bin = thread; bin < BINS && first < params.elements; bin += WORKGROUP) {
        y[workgroup_index(grid) * BINS + bin] = atomicLoad(&counts[bin]);
    }
}
