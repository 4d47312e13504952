// Workgroup memory as single numbers, which is all that Metal loads a matrix from. The kernel declares `operands` and
// `staged`.

alias Cell = f16;
alias SumCell = f32;
const CELL_LANES = 1u;

fn put_quad(at: u32, four: vec4<f16>) {
    operands[at] = four.x;
    operands[at + 1] = four.y;
    operands[at + 2] = four.z;
    operands[at + 3] = four.w;
}

fn staged_quad(at: u32) -> vec4f { return vec4f(staged[at], staged[at + 1], staged[at + 2], staged[at + 3]); }
