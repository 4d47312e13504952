// Merges FAN_IN runs into one. An invocation owns one entry, and finds its rank in each run by binary search.

@group(0) @binding(0) var<storage, read> x: array<Entry>;
@group(0) @binding(1) var<storage, read_write> y: array<Entry>;

const FAN_IN = 8u;

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let span = params.span / FAN_IN;
    let pitch = min(span, params.k);
    let runs = div_ceil(params.length, span);
    let index = invocation_index(grid, thread);
    let row = index / pitch / runs;
    let run = index / pitch % runs;
    if row < params.rows && index % pitch < run_length(run, span) {
        let own = x[index];
        let first = run / FAN_IN * FAN_IN;
        // The searches advance together, so that their loads overlap. A run past the end repeats the last one.
        var ranks: array<u32, FAN_IN>;
        for (var stride = 1u << firstLeadingBit(pitch); stride > 0; stride /= 2) {
            for (var i = 0u; i < FAN_IN; i++) {
                let other = min(first + i, runs - 1);
                let count = run_length(other, span);
                let probed = x[run_start(row, other, span) + min(ranks[i] + stride, count) - 1];
                ranks[i] += select(0, stride, first + i < runs && ranks[i] + stride <= count && precedes(probed, own));
            }
        }
        var rank = 0u;
        for (var i = 0u; i < FAN_IN; i++) { rank += ranks[i]; }
        if rank < params.k { y[run_start(row, run / FAN_IN, params.span) + rank] = own; }
    }
}
