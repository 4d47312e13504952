// Merges the parts that decode.wgsl has written. An invocation owns one quad of one head.

struct Params {
    heads: u32,
    quads: u32,
    splits: u32,
}

@group(0) @binding(0) var<storage, read> parts: array<vec4f>;
@group(0) @binding(1) var<storage, read> length: array<u32>;
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;

// A part past the `last` that was written counts as empty. It loads that one again, so that no load waits for a branch.
fn load_part(head: u32, quad: u32, part: u32, last: u32) -> Partial {
    let first = part_index(head, min(part, last), params.splits, params.quads);
    let statistics = parts[first + params.quads];
    return Partial(select(NO_SCORE, statistics.x, part <= last), statistics.y, parts[first + quad]);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = invocation_index(grid, thread);
    let head = index / params.quads;
    let quad = index % params.quads;
    if head < params.heads {
        let last = busy_splits(length[0], params.splits) - 1;
        var merged = Partial(NO_SCORE, 0, vec4f(0));
        for (var part = 0u; part <= last; part += 4) {
            let a = load_part(head, quad, part, last);
            let b = load_part(head, quad, part + 1, last);
            let c = load_part(head, quad, part + 2, last);
            let d = load_part(head, quad, part + 3, last);
            merged = merge_partials(merged, merge_partials(merge_partials(a, b), merge_partials(c, d)));
        }
        y[index] = merged.sums / merged.total;
    }
}
