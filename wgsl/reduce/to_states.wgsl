// The sink of a pass that another follows.

@group(0) @binding(2) var<storage, read_write> y: array<State>;

fn store(index: u32, state: State) { y[index] = state; }
