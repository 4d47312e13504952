//! Tests that run on the GPU, each on every path that the adapter has. `docs/testing.md` says how.

mod add;
mod arrange;
mod attention;
mod cache;
#[cfg(feature = "cli")]
mod cli;
mod conv;
mod conv_cases;
mod conv_errors;
#[cfg(all(feature = "image", feature = "ndarray"))]
mod conversions;
mod custom;
mod differential;
#[cfg(feature = "cli")]
mod doctor;
mod elementwise;
#[cfg(feature = "onnx")]
mod endurance;
mod faults;
mod fusion_bytes;
mod fusion_chains;
mod fusion_layers;
mod fusion_ranges;
#[cfg(feature = "gguf")]
mod gguf;
mod host;
mod large;
mod live_buffers;
mod matmul;
mod memory;
mod normalize;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "onnx")]
mod onnx_control;
#[cfg(feature = "onnx")]
mod onnx_extending;
#[cfg(feature = "onnx")]
mod onnx_gates;
#[cfg(feature = "onnx")]
mod onnx_lengths;
#[cfg(feature = "onnx")]
mod onnx_loading;
#[cfg(feature = "onnx")]
mod onnx_random;
#[cfg(feature = "onnx")]
mod onnx_values;
#[cfg(feature = "ort")]
mod ort;
mod packed;
mod patches;
mod pool;
mod program;
mod quant;
#[cfg(feature = "onnx")]
mod quantizer;
mod recording;
mod reduce;
mod reference;
mod released;
mod replay;
mod resize;
mod runtime;
mod safetensors;
mod sampling;
mod scan;
mod specialization;
mod state;
mod support;
mod texture;
mod transfer;
mod tuning;
