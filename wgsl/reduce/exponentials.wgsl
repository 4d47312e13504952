// Folds to log(SUM exp(x)) in one pass, rescaling the sum whenever the maximum grows.
//
// The maximum is kept finite, so that differences from it always exist.
// An element of -infinity then adds 0 to the sum, +infinity adds itself, and so does NaN.

// The maximum, and the sum of exp(x - maximum) minus 1. Leaving out the maximum's own term of 1 keeps small terms
// from being lost to rounding.
alias State = vec2f;

const F32_MAX = 0x1.fffffep127f;

fn empty() -> State { return State(-F32_MAX, -1); }
fn moved(state: State, distance: u32) -> State { return state; }

fn lift(value: XValue) -> State {
    let r = real(value);
    let finite = clamp(r, -F32_MAX, F32_MAX);
    return State(finite, exp(r - finite) - 1);
}

fn merge(a: State, b: State) -> State {
    let high = select(a, b, b.x > a.x);
    let low = select(b, a, b.x > a.x);
    return State(high.x, high.y + (low.y + 1) * exp(low.x - high.x));
}

fn result(state: State) -> YValue {
    if !is_finite(state.y) { return state.y; }
    return select(state.x + log_one_plus(state.y), -infinity(), state.y == -1);
}
