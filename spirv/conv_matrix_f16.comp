#version 460
// Convolution of f16 on matrix units, summed in f32. A chunk is eight channels. Weights are f16 or Q8.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#define HALVES
#define Element float16_t
#define Sum float
#include "matrix.glsl"
