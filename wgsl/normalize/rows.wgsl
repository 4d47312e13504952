// Softmax or a norm of contiguous rows, read once and written once.
//
// A team of `lanes` invocations owns a row. Each keeps HELD quads of it in registers while the team finds the
// row's center and then its total. `aligned` or `unaligned` says which elements those are, and moves them.

alias State = f32;

// Selects the operator of `merge`: the maximum in a softmax's first reduction, and otherwise the sum.
var<private> takes_maximum: bool;

fn merge(a: State, b: State) -> State { return select(a + b, max(a, b), takes_maximum); }
fn merge_four(four: vec4f) -> State { return merge(merge(four.x, four.y), merge(four.z, four.w)); }

fn run(workgroup: u32, thread: u32, subgroup_size: u32) {
    let lanes = known(LANES, params.lanes);
    let lane = thread % lanes;
    let row = workgroup * (WORKGROUP / lanes) + thread / lanes;
    let length = select(0, params.length, row < params.outer);
    let first = min(row, params.outer - 1) * params.length;
    let exponential = kind() <= LOG_SOFTMAX;

    var held: array<vec4f, HELD>;
    let nothing = vec4f(select(0.0, -infinity(), exponential));
    for (var i = 0u; i < HELD; i++) { held[i] = load(first, places(i, lane, lanes), length, nothing); }

    var center = 0.0;
    if kind() <= LAYER_NORM {
        takes_maximum = exponential;
        center = merge_four(held[0]);
        for (var i = 1u; i < HELD; i++) { center = merge(center, merge_four(held[i])); }
        center = merge_team(center, thread, subgroup_size, 1, lanes);
        if !exponential { center /= f32(params.length); }
    }

    // `max` may have ignored a NaN, but the total still propagates it.
    takes_maximum = false;
    var total = 0.0;
    var maxima = 0.0;
    for (var i = 0u; i < HELD; i++) {
        held[i] = shifted(held[i], vec4f(center));
        var terms = held[i];
        if kind() == LOG_SOFTMAX {
            // The maxima each add exp(0) = 1. They are counted separately, so that small terms are not lost to
            // rounding.
            let is_maximum = (terms == vec4f(0)) & !are_nan(terms);
            maxima += merge_four(vec4f(is_maximum));
            terms = select(exp(terms), vec4f(0), is_maximum);
        }
        if !exponential { terms = select(vec4f(0), terms * terms, places(i, lane, lanes) < vec4u(length)); }
        total += merge_four(terms);
    }
    total = merge_team(total, thread, subgroup_size, 1, lanes);
    if kind() == LOG_SOFTMAX { total += max(merge_team(maxima, thread, subgroup_size, 1, lanes) - 1, 0.0); }
    let factor = vec4f(row_factor(center, total));

    // No store comes between the loads of the weight and the bias, so that those overlap.
    for (var i = 0u; i < HELD; i++) {
        held[i] = normalized(held[i], factor);
        if has_weight() { held[i] *= load_weight(places(i, lane, lanes)); }
        if has_bias() { held[i] += load_bias(places(i, lane, lanes)); }
    }
    for (var i = 0u; i < HELD; i++) {
        // A compiler may not unroll a loop that quantizes, and an index that varies would then move `held` out of the registers.
        let own = select(i, 0, Y_TYPE == I8);
        store(first, places(i, lane, lanes), length, held[own]);
        measure(held[own], places(i, lane, lanes) < vec4u(length));
        for (var later = 1u; later < select(0, HELD, Y_TYPE == I8); later++) { held[later - 1] = held[later]; }
    }
    store_range(thread);
}
