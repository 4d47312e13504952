// Workgroup memory as single halves, which is all that Metal loads a matrix from.

alias Cell = f16;
const CELL_HALVES = 1u;

fn put_quad(at: u32, four: vec4<f16>) {
    operands[at] = four.x;
    operands[at + 1] = four.y;
    operands[at + 2] = four.z;
    operands[at + 3] = four.w;
}
