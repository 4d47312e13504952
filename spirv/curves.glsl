// The S-shaped functions that activations are made of. wgsl/curves.wgsl is the WGSL version.

vec4 sigmoid(vec4 x) {
    vec4 small = exp(-abs(x));
    return mix(vec4(1), small, lessThan(x, vec4(0))) / (1 + small);
}

// Within 1e-7. The polynomial is a minimax fit to the tail's logarithm, and falls for all sizes, so it needs no clamp. This form
// takes one special-function instruction, where that of the WGSL takes two.
vec4 normal_distribution(vec4 x) {
    const float TERMS[] = {3.37375932e-5, -1.61292846e-4, -1.91705738e-4, 7.12686777e-3, -5.25336154e-2, -0.459198266, -1.151106, -1};
    vec4 logarithm = vec4(-2.33492892e-6);
    [[unroll]] for (uint i = 0; i < TERMS.length(); i++) logarithm = fma(logarithm, abs(x), vec4(TERMS[i]));
    vec4 tail = exp2(logarithm);
    return mix(1 - tail, tail, lessThan(x, vec4(0)));
}
