#version 460
// An f16 convolution on matrix units.
#extension GL_GOOGLE_include_directive : require

#define HALVES
#include "matrix.glsl"
