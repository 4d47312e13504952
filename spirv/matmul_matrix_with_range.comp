#version 460
// A Q8 matrix product on matrix units, which finds the range of its f32 results for a dynamic quantization.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#define MATMUL
#define WITH_RANGE
#include "matrix.glsl"
