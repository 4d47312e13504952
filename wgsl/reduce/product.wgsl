// Folds by multiplying: reals for an f32 result, wrapping integers for an i32.

alias State = YValue;

fn empty() -> State { return State(1); }
fn merge(a: State, b: State) -> State { return a * b; }
fn moved(state: State, distance: u32) -> State { return state; }
fn result(state: State) -> YValue { return state; }

fn lift(value: XValue) -> State {
    if Y_TYPE == I32 { return State(centered(value)); }
    return State(real(value));
}
