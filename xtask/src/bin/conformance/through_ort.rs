//! Runs models as a program does that was written for ONNX Runtime.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ort::{
    environment::Environment,
    session::{Session, SessionInputValue},
    value::{Outlet, Tensor, TensorElementType},
};
use tensor8::Device;

use crate::npy::{Array, Values};

/// Keeps the last model open, so that its next case gives it other shapes.
pub struct Sessions {
    last: Option<(PathBuf, Session)>,
    environment: Environment,
}

impl Sessions {
    pub fn new(device: &Device) -> Result<Self> {
        ort::set_api(tensor8::ort::api_on(device));
        Ok(Self { last: None, environment: ort::init().build()? })
    }

    /// The first output. Quantized ResNets are opened from memory, and the others from their files.
    pub fn run(&mut self, model: &Path, inputs: &[Array]) -> Result<Array> {
        let (model, mut builder) = (model.canonicalize()?, Session::builder(&self.environment)?);
        let session = match self.last.take() {
            Some((known, session)) if known == model => session,
            _ if model.to_string_lossy().contains("resnet") => {
                builder.commit_from_memory(&std::fs::read(&model)?)?
            }
            _ => builder.commit_from_file(&model)?,
        };
        let (_, session) = self.last.insert((model, session));
        let inputs = session.inputs().iter().zip(inputs).map(feed).collect::<Result<Vec<_>>>()?;
        let outputs = session.run(inputs)?;
        let (shape, values) = outputs[0].try_extract_tensor::<f32>()?;
        Ok(Array {
            shape: shape.iter().map(|&size| size as usize).collect(),
            values: Values::F32(values.to_vec()),
        })
    }
}

/// The array, under the name and in the type that the session asks for.
fn feed((port, array): (&Outlet, &Array)) -> Result<(String, SessionInputValue<'static>)> {
    let (shape, values) = (array.shape.clone(), array.numbers());
    let value = match port.dtype().tensor_type() {
        Some(TensorElementType::Float32) => {
            Tensor::from_array((shape, Vec::from_iter(values.map(|x| x as f32))))?.into()
        }
        Some(TensorElementType::Int64) => {
            Tensor::from_array((shape, Vec::from_iter(values.map(|x| x as i64))))?.into()
        }
        _ => bail!("input {} is {}", port.name(), port.dtype()),
    };
    Ok((port.name().to_owned(), value))
}
