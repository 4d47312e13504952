// The first pass: a workgroup sorts one run of WORKGROUP elements.

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<Entry>;

var<workgroup> keys: array<u32, WORKGROUP>;

// NaN is above infinity, and the two zeros are equal.
fn key_of(bits: u32) -> u32 {
    let magnitude = bits & ~SIGN_BIT;
    if bool(params.integers) { return bits ^ SIGN_BIT; }
    if magnitude > INFINITY_BITS { return 0xffffffff; }
    return select(SIGN_BIT + magnitude, SIGN_BIT - magnitude, bits >= SIGN_BIT);
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let runs = div_ceil(params.length, WORKGROUP);
    let row = workgroup_index(grid) / runs;
    let run = workgroup_index(grid) % runs;
    let count = select(0, min(WORKGROUP, params.length - run * WORKGROUP), row < params.rows);
    var key = 0u;
    if thread < count { key = key_of(x[row * params.length + run * WORKGROUP + thread]) ^ params.flip; }
    keys[thread] = key;
    workgroupBarrier();
    if thread < count {
        var rank = 0u;
        for (var other = 0u; other < count; other++) { rank += u32(precedes(Entry(keys[other], other), Entry(key, thread))); }
        if rank < params.k { y[run_start(row, run, WORKGROUP) + rank] = Entry(key, run * WORKGROUP + thread); }
    }
}
