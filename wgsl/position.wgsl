// Positions in a box of three axes, innermost first.

fn volume(size: vec3u) -> u32 { return size.x * size.y * size.z; }
fn flatten(position: vec3u, size: vec3u) -> u32 { return (position.z * size.y + position.y) * size.x + position.x; }

// Splits a linear index into a position within `size`, in xyz, and the remaining outer index, in w.
fn unflatten(index: u32, size: vec3u) -> vec4u {
    let row = index / size.x;
    let plane = row / size.y;
    return vec4u(index % size.x, row % size.y, plane % size.z, plane / size.z);
}
