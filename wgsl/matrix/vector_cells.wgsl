// Workgroup memory as vectors of four, for Vulkan. The kernel declares `operands` and `staged`.

alias Cell = vec4<f16>;
alias SumCell = vec4f;
const CELL_LANES = 4u;

fn put_quad(at: u32, four: vec4<f16>) { operands[at] = four; }
fn staged_quad(at: u32) -> vec4f { return staged[at]; }
