// Workgroup memory as vectors of four halves, for Vulkan.

alias Cell = vec4<f16>;
const CELL_HALVES = 4u;

fn put_quad(at: u32, four: vec4<f16>) { operands[at] = four; }
