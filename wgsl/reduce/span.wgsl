// Reduces floats to the scale and zero point that map their range onto a byte. `fit_range` in src/op/quant.rs does
// the same on the host.
//
// If SYMMETRIC, the zero point is 0 and the values run from -127 to 127.

// The largest negative and positive magnitudes, as bits. Those compare as the floats do, with NaN the largest.
alias State = vec2u;

fn empty() -> State { return State(); }
fn moved(state: State, distance: u32) -> State { return state; }
fn merge(a: State, b: State) -> State { return max(a, b); }

fn lift(value: f32) -> State {
    return select(State(0, magnitude_bits(value)), State(magnitude_bits(value), 0), bitcast<u32>(value) >= SIGN_BIT);
}

// The scale is 1 where it would be zero or subnormal. An infinite range keeps its infinite scale.
fn step_size(width: f32, steps: f32) -> f32 {
    let scale = exact_divide(width, steps);
    return select(scale, 1.0, magnitude_bits(scale) < 0x800000);
}

fn result(state: State) -> Encoding {
    let furthest = max(state.x, state.y);
    if furthest > INFINITY_BITS { return Encoding(nan(), 0); }
    if bool(SYMMETRIC) { return Encoding(step_size(from_bits(furthest), 127.0), 0); }
    let scale = step_size(from_bits(state.x) + from_bits(state.y), 255.0);
    return Encoding(scale, quantize_quad(vec4f(from_bits(state.x)), Encoding(scale, -128)).x);
}
