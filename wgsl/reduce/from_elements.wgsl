// The source of a first pass whose rows do not start on a quad.

const WIDTH = 1u;

@group(0) @binding(0) var<storage, read> x: array<u32>;

fn load(unit: u32) -> Unit { return Unit(lift(pick_x(x[unit / X_PER_WORD], unit))); }
