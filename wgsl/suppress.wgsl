// Non-maximum suppression of one tile of boxes, which are in descending order of score. Earlier dispatches have
// decided the earlier tiles. A workgroup owns one list of boxes, and an invocation one box.

struct Params {
    lists: u32,
    boxes: u32,
    first: u32,
}

// [list][box]: the low corner, and then the high one.
@group(0) @binding(0) var<storage, read> corners: array<vec4f>;
// Whether each box's score is high enough.
@group(0) @binding(1) var<storage, read> candidates: array<u32>;
// The intersection over union above which a box is suppressed.
@group(0) @binding(2) var<storage, read> threshold: array<f32>;
@group(0) @binding(3) var<storage, read_write> kept: array<u32>;

var<workgroup> tile: array<u32, WORKGROUP>;

fn area(box: vec4f) -> f32 { return max(box.z - box.x, 0) * max(box.w - box.y, 0); }

fn overlap(a: vec4f, b: vec4f) -> bool {
    let shared_area = area(vec4f(max(a.xy, b.xy), min(a.zw, b.zw)));
    return shared_area > 0 && shared_area / (area(a) + area(b) - shared_area) > threshold[0];
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let start = min(workgroup_index(grid), params.lists - 1) * params.boxes;
    let count = min(params.boxes - params.first, WORKGROUP);
    let place = start + params.first + min(thread, count - 1);
    let own = corners[place];
    var survives = candidates[place] != 0;
    for (var other = start; other < start + params.first && survives; other++) {
        survives = kept[other] == 0 || !overlap(own, corners[other]);
    }
    // Each box in turn is final, and suppresses those behind it.
    for (var other = 0u; other < count; other++) {
        if thread == other { tile[other] = u32(survives); }
        workgroupBarrier();
        if survives && thread > other && tile[other] != 0 { survives = !overlap(own, corners[start + params.first + other]); }
    }
    if thread < count && workgroup_index(grid) < params.lists { kept[place] = u32(survives); }
}
