// What every SPIR-V kernel starts with. wgsl/common.wgsl and wgsl/position.wgsl are the WGSL version.

const uint F32 = 0, F16 = 1, I8 = 2, I32 = 3;

const uint GENERIC = 0xffffffffu, SIGN_BIT = 0x80000000u;

uint known(uint constant, uint pushed) { return constant == GENERIC ? pushed : constant; }
uint div_ceil(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

const uint GRID_WIDTH = 256;

uint workgroup_index() { return gl_WorkGroupID.y * GRID_WIDTH + gl_WorkGroupID.x; }

uint flatten(uvec3 position, uvec3 size) { return (position.z * size.y + position.y) * size.x + position.x; }

uvec4 unflatten(uint index, uvec3 size) {
    uint row = index / size.x, plane = row / size.y;
    return uvec4(index % size.x, row % size.y, plane % size.z, plane / size.z);
}
