//! Labels photos with the int8 ResNet that `examples/classify` saves.

use anyhow::Context as _;
use tensor8::{DType, Device, Program, Safetensors, Spec, Tensor};
use wasm_bindgen::prelude::*;

use crate::resnet::ResNet;

const SIDE: usize = 224;
const SHAPE: [usize; 4] = [1, 3, SIDE, SIDE];
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

#[wasm_bindgen]
pub struct Classifier {
    device: Device,
    program: Program<Tensor>,
}

#[wasm_bindgen]
impl Classifier {
    /// Opens a device, and loads the contents of a safetensors file onto it.
    pub async fn load(file: Vec<u8>) -> Result<Self, JsError> {
        let device = Device::new_async().await?;
        let program = trace(&device, file).map_err(|error| JsError::new(&format!("{error:#}")))?;
        Ok(Self { device, program })
    }

    /// The logits for 224x224 RGBA pixels.
    pub async fn logits(&self, pixels: Vec<u8>) -> Result<Vec<f32>, JsError> {
        let plane = |channel: usize| {
            let normalize =
                move |pixel: &[u8]| (f32::from(pixel[channel]) / 255.0 - MEAN[channel]) / DEVIATION[channel];
            pixels.chunks_exact(4).map(normalize)
        };
        let photo = Tensor::from_slice(&self.device, &Vec::from_iter((0..3).flat_map(plane)), SHAPE)?;
        Ok(self.program.run([&photo])?.read()?.await?)
    }
}

fn trace(device: &Device, file: Vec<u8>) -> anyhow::Result<Program<Tensor>> {
    let model = ResNet::from_saved(device, &Safetensors::from_bytes(file)?)?
        .context("the file holds no int8 ResNet")?;
    let input = Spec::new(device, DType::F32, SHAPE);
    Program::builder().trace(&[input], |inputs| model.logits(&inputs[0]))
}
