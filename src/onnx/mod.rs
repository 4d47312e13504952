//! Runs ONNX models, float or quantized, entirely on the GPU. `docs/onnx.md` lists the operators.
//!
//! ```no_run
//! use tensor8::{Device, Tensor, onnx::Model};
//!
//! let device = Device::new()?;
//! let model = Model::load(&device, "resnet50-int8.onnx")?;
//! let image = Tensor::from_slice(&device, &vec![0.0f32; 3 * 224 * 224], [1, 3, 224, 224])?;
//! let outputs = model.run([("input", &image)])?;
//! let logits: Vec<f32> = outputs.get("logits")?.to_vec()?;
//! # Ok::<(), tensor8::Error>(())
//! ```

mod attributes;
mod axis_use;
mod body;
mod builder;
mod checks;
mod custom;
mod data;
mod evaluate;
mod functions;
mod graph;
mod lengths;
mod loops;
mod lower;
mod metadata;
mod model;
mod narrowing;
pub(crate) mod ops;
mod overflow;
mod packing;
mod padded;
mod parse;
mod port;
mod prepare;
mod proto;
mod quantize;
mod rewrite;
mod segment;
mod stages;
mod types;
mod value;
mod waiting;
mod wire;

pub use builder::ModelBuilder;
pub use custom::Node;
pub use metadata::Metadata;
pub use model::{Model, Outputs, Summary};
pub use port::{Dim, ElementType, Port};
pub use quantize::{Deviation, QuantizeReport, Quantizer, Ranges, Scheme};
