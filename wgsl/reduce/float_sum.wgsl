// Folds reals by adding them, their magnitudes or their squares.

alias State = f32;

fn empty() -> State { return 0.0; }
fn merge(a: State, b: State) -> State { return a + b; }
fn moved(state: State, distance: u32) -> State { return state; }

fn lift(value: XValue) -> State {
    let r = real(value);
    return select(select(r, abs(r), reduction() == L1_NORM), r * r, reduction() == L2_NORM);
}

fn result(state: State) -> YValue {
    if reduction() == MEAN { return select(state / f32(params.count), nan(), params.count == 0); }
    if reduction() == L2_NORM && is_finite(state) { return sqrt(state); }
    return state;
}
