// Folds to log(SUM exp(x)) in one pass, rescaling the sum whenever the maximum grows.
//
// The maximum is kept finite, so that differences from it always exist and no step needs a comparison.
// An element of -infinity then adds 0 to the sum, +infinity adds itself, and so does NaN.

// The maximum, and the sum of exp(x - maximum).
alias State = vec2f;

const F32_MAX = 0x1.fffffep127f;

fn empty() -> State { return State(-F32_MAX, 0); }
fn moved(state: State, distance: u32) -> State { return state; }

fn lift(value: XValue) -> State {
    let r = real(value);
    let finite = clamp(r, -F32_MAX, F32_MAX);
    return State(finite, exp(r - finite));
}

fn merge(a: State, b: State) -> State {
    let top = max(a.x, b.x);
    return State(top, a.y * exp(a.x - top) + b.y * exp(b.x - top));
}

fn result(state: State) -> YValue {
    if !is_finite(state.y) { return state.y; }
    return select(state.x + log(state.y), -infinity(), state.y == 0);
}
