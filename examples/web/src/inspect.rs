//! Loads any ONNX model, and times it on inputs of zeros.

use js_sys::Date;
use tensor8::{
    DType, Device, Tensor,
    onnx::{Dim, Model, Outputs, Port},
};
use wasm_bindgen::prelude::*;

/// A larger input could exhaust WebAssembly's memory, which ends the whole module.
const MOST_ELEMENTS: usize = 1 << 26;
const TIMING_MILLISECONDS: f64 = 500.0;

#[wasm_bindgen]
pub struct OnnxModel {
    device: Device,
    model: Model,
}

#[wasm_bindgen]
pub struct Timing {
    /// The first run, which compiles the kernels.
    pub first: f64,
    /// The mean of later runs.
    pub later: f64,
}

#[wasm_bindgen]
impl OnnxModel {
    /// Each model gets a device of its own, so one that exhausts the GPU harms nothing else on the page.
    pub async fn load(file: Vec<u8>) -> Result<Self, JsError> {
        let device = Device::new_async().await?;
        Ok(Self { model: Model::from_bytes(&device, file)?, device })
    }

    pub fn inputs(&self) -> Vec<String> {
        self.model.inputs().iter().map(Port::to_string).collect()
    }

    pub fn outputs(&self) -> Vec<String> {
        self.model.outputs().iter().map(Port::to_string).collect()
    }

    /// Milliseconds from the call of a run until its outputs are on the host.
    pub async fn time(&self) -> Result<Timing, JsError> {
        let ports = self.model.inputs();
        let inputs = ports.iter().map(|port| zeros(&self.device, port)).collect::<Result<Vec<_>, _>>()?;
        let run = async || {
            let start = Date::now();
            read_all(&self.model.run(ports.iter().map(|port| &port.name).zip(&inputs))?).await?;
            Ok::<_, tensor8::Error>(Date::now() - start)
        };
        let first = run().await?;
        // The second run waits for the specialized pipelines.
        run().await?;
        let (mut total, mut runs) = (0.0, 0.0);
        while total < TIMING_MILLISECONDS && runs < 100.0 {
            total += run().await?;
            runs += 1.0;
        }
        Ok(Timing { first, later: total / runs })
    }
}

/// A size that the model leaves open is 1.
fn zeros(device: &Device, port: &Port) -> Result<Tensor, JsError> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 1 };
    let shape = Vec::from_iter(port.shape.iter().flatten().map(size));
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    if count > MOST_ELEMENTS {
        return Err(JsError::new(&format!("input {port} has over {MOST_ELEMENTS} elements")));
    }
    Ok(Tensor::from_slice(device, &vec![0u8; count], shape)?.cast(port.element_type.dtype())?)
}

async fn read_all(outputs: &Outputs) -> tensor8::Result<()> {
    let reads = outputs.iter().map(|output| output.cast(DType::F32)?.read::<f32>());
    for read in reads.collect::<Result<Vec<_>, _>>()? {
        read.await?;
    }
    Ok(())
}
