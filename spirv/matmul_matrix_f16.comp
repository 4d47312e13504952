#version 460
// An f16 matrix product on matrix units.
#extension GL_GOOGLE_include_directive : require

#define MATMUL
#define HALVES
#include "matrix.glsl"
