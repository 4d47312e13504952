// Reduces to the smallest or largest element and its index. NaN wins over every number, and a tie goes to the first.
// Elements are mapped to unsigned keys, of which the largest wins, so no float comparison can drop a NaN.

// The key and the index.
alias State = vec2u;

const FLOATS = X_TYPE == F32 || X_TYPE == F16;
const NAN_KEY = 0xffffffffu;

fn flip() -> u32 { return select(0u, 0xffffffffu, reduction() == MIN || reduction() == ARG_MIN); }
fn wants_index() -> bool { return reduction() == ARG_MIN || reduction() == ARG_MAX; }

fn empty() -> State { return State(0, 0xffffffff); }
fn moved(state: State, distance: u32) -> State { return State(state.x, state.y + distance); }

fn lift(value: XValue) -> State {
    if !FLOATS { return State(bitcast<u32>(centered(value)) ^ SIGN_BIT ^ flip(), 0); }
    let size = magnitude_bits(f32(value));
    let key = select(SIGN_BIT + size, SIGN_BIT - size, bitcast<u32>(value) >= SIGN_BIT);
    return State(select(key ^ flip(), NAN_KEY, size > INFINITY_BITS), 0);
}

fn merge(a: State, b: State) -> State {
    if !wants_index() { return State(max(a.x, b.x), 0); }
    return select(a, b, b.x > a.x || (b.x == a.x && b.y < a.y));
}

fn result(state: State) -> YValue {
    if wants_index() { return YValue(state.y); }
    let key = state.x ^ flip();
    if Y_TYPE == I32 { return YValue(bitcast<i32>(key ^ SIGN_BIT)); }
    if params.count == 0 { return YValue(select(infinity(), -infinity(), flip() == 0)); }
    if !FLOATS { return YValue(f32(bitcast<i32>(key ^ SIGN_BIT)) * encoding.scale); }
    if state.x == NAN_KEY { return YValue(nan()); }
    return YValue(from_bits(select(key - SIGN_BIT, SIGN_BIT | (SIGN_BIT - key), key < SIGN_BIT)));
}
