// The source of a first pass that reads four elements at once.

const WIDTH = 4u;

@group(0) @binding(0) var<storage, read> x: array<XQuad>;

fn load(unit: u32) -> Unit {
    let four = decode_x(x[unit]);
    return Unit(lift(four.x), lift(four.y), lift(four.z), lift(four.w));
}
