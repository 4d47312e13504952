// Folds integers by adding them, or their magnitudes, in 64 bits. A float result takes one multiplication
// more, so it has the same bits on every device.

// The low and the high word.
alias State = vec2u;

fn empty() -> State { return State(0); }
fn moved(state: State, distance: u32) -> State { return state; }

fn lift(value: XValue) -> State {
    let whole = centered(value);
    if reduction() == L1_NORM { return State(bitcast<u32>(abs(whole)), 0); }
    return bitcast<State>(vec2i(whole, whole >> 31));
}

fn merge(a: State, b: State) -> State {
    let low = a.x + b.x;
    return State(low, a.y + b.y + u32(low < a.x));
}

// Converts to f32 with a single rounding: the bits that are shifted out become a sticky bit.
fn to_float(state: State) -> f32 {
    let negative = state.y >= SIGN_BIT;
    let size = select(state, merge(~state, State(1, 0)), negative);
    var magnitude = f32(size.x);
    if size.y != 0 {
        let shift = firstLeadingBit(size.y) + 1;
        let top = (size.y << (32 - shift)) | (size.x >> shift) | u32(size.x << (32 - shift) != 0);
        magnitude = f32(top) * f32(1u << shift);
    }
    return select(magnitude, -magnitude, negative);
}

fn result(state: State) -> YValue {
    if Y_TYPE == I32 { return YValue(bitcast<i32>(state.x)); }
    let divisor = select(1, params.count, reduction() == MEAN);
    return YValue(exact_multiply(to_float(state), exact_divide(encoding.scale, f32(divisor))));
}
