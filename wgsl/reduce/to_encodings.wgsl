// The sink of the last pass of `span`.

@group(0) @binding(2) var<storage, read_write> y: array<Encoding>;

fn store(index: u32, state: State) { y[index] = result(state); }
