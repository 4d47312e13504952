#version 460
// A Q8 matrix product on packed dot products.
#extension GL_GOOGLE_include_directive : require

#define MATMUL
#include "dot.glsl"
