#version 460
// A Q8 convolution on matrix units.
#extension GL_GOOGLE_include_directive : require

#include "matrix.glsl"
