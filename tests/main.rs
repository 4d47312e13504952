//! Tests that run on the GPU, each on every path that the adapter has. `docs/testing.md` says how.

mod add;
mod conv;
mod conv_cases;
mod conv_errors;
mod normalize;
mod patches;
mod pool;
mod quant;
mod reduce;
mod reference;
mod runtime;
mod safetensors;
mod support;
