// Finds the range of a kernel's results as it writes them. wgsl/dynamic/measure.wgsl is the WGSL version.
//
// The including file defines RANGE_BINDING.

layout(binding = RANGE_BINDING) buffer Range { uint range[2]; };

// Among the bits of floats, the largest uint is the most negative float, and the largest int is the most positive.
uint most_negative = SIGN_BIT;
int most_positive = 0;

void measure(vec4 four) {
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        most_negative = max(most_negative, floatBitsToUint(four[lane]));
        most_positive = max(most_positive, floatBitsToInt(four[lane]));
    }
}

// Every invocation of the subgroup must call this together.
void store_range() {
    uvec2 sizes = subgroupMax(uvec2(most_negative - SIGN_BIT, most_positive));
    if (gl_SubgroupInvocationID < 2) {
        uint side = gl_SubgroupInvocationID;
        atomicMax(range[side], side == 0 ? sizes.x : sizes.y, gl_ScopeQueueFamily, gl_StorageSemanticsNone, gl_SemanticsRelaxed);
    }
}
