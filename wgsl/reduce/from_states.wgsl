// The source of every pass after the first.

const WIDTH = 1u;

@group(0) @binding(0) var<storage, read> x: array<State>;

fn load(unit: u32) -> Unit { return Unit(x[unit]); }
