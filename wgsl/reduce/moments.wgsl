// Folds to a variance by Chan's pairwise update, which only ever squares distances from a mean and so does
// not cancel.

// The count, the mean, and the sum of squared distances from the mean.
alias State = vec3f;

fn empty() -> State { return State(0); }
fn moved(state: State, distance: u32) -> State { return state; }

fn lift(value: XValue) -> State {
    let r = real(value);
    return State(1, r, select(nan(), 0.0, is_finite(r)));
}

fn merge(a: State, b: State) -> State {
    let count = a.x + b.x;
    let share = select(b.x / max(count, 1.0), 1.0, a.x == 0);
    let gap = b.y - a.y;
    // The products are grouped so that an empty side gives 0, even where gap * gap would overflow.
    return State(count, a.y + gap * share, a.z + b.z + (gap * share) * (gap * a.x));
}

fn result(state: State) -> YValue {
    let freedom = f32(params.count) - params.correction;
    if params.count == 0 || is_nan(state.z) { return nan(); }
    if freedom <= 0 { return select(infinity(), nan(), state.z == 0); }
    let variance = state.z / freedom;
    return select(variance, sqrt(variance), reduction() == STD_DEV && is_finite(variance));
}
