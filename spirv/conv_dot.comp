#version 460
// A Q8 convolution on packed dot products.
#extension GL_GOOGLE_include_directive : require

#include "dot.glsl"
