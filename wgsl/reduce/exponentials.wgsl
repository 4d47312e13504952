// Folds to log(SUM exp(x)) in one pass, rescaling the sum whenever the maximum grows.

// The maximum, and the sum of exp(x - maximum).
alias State = vec2f;

fn empty() -> State { return State(-infinity(), 0); }
fn moved(state: State, distance: u32) -> State { return state; }
fn result(state: State) -> YValue { return select(state.x + log(state.y), nan(), is_nan(state.y)); }

fn lift(value: XValue) -> State {
    let r = real(value);
    return select(State(r, 1), State(0, r), is_nan(r));
}

fn merge(a: State, b: State) -> State {
    let high = select(a, b, b.x > a.x);
    let low = select(b, a, b.x > a.x);
    // Equal infinities have no difference.
    return State(high.x, high.y + low.y * select(exp(low.x - high.x), 1.0, low.x == high.x));
}
