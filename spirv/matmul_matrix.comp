#version 460
// A Q8 matrix product on matrix units.
#extension GL_GOOGLE_include_directive : require

#define MATMUL
#include "matrix.glsl"
