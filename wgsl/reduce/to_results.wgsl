// The sink of the last pass. Results are f32 or i32.

@group(0) @binding(2) var<storage, read_write> y: array<YValue>;

fn store(index: u32, state: State) { y[index] = result(state); }
