// Declares `params`. The including file defines `Params`, and PARAMS_BINDING as the binding after its last buffer.

#ifdef PARAMS_IN_UNIFORM_BUFFER
layout(binding = PARAMS_BINDING) uniform ParamsBlock { Params params; };
#else
layout(push_constant) uniform ParamsBlock { Params params; };
#endif
