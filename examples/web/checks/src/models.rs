//! Small ONNX models.

use tensor8::{Device, Tensor, onnx::Model};
use wasm_bindgen::prelude::*;

use crate::onnx_file::{FLOAT, Graph, INT8};

/// A quantized product of `[rows, 3]` by `[3, 2]`, whose input is called `input_name`, and then `last_operator`.
#[wasm_bindgen]
pub fn product_file(input_name: &str, last_operator: &str) -> Vec<u8> {
    let graph = Graph::default()
        .input(input_name, FLOAT, &["rows", "3"])
        .output("y", FLOAT)
        .scalar("half", 0.5)
        .scalar("one", 1.0)
        .constant("zero", INT8, &[], &[0i8])
        .constant("w", INT8, &[3, 2], &[1i8, -2, 3, 4, -5, 6]);
    let graph = graph.nodes(&[
        &format!("q = QuantizeLinear {input_name} half zero"),
        "p = QLinearMatMul q half zero w one zero one zero",
        "d = DequantizeLinear p one zero",
        &format!("y = {last_operator} d"),
    ]);
    graph.file(17)
}

/// The outputs of three runs, which between them use generic pipelines, specialized ones, and commands that were encoded ahead.
#[wasm_bindgen]
pub async fn run_product(x: Vec<f32>) -> Result<Vec<f32>, JsError> {
    let device = Device::new_async().await?;
    let model = Model::from_bytes(&device, product_file("x", "Neg"))?;
    let (x, mut values) = (Tensor::from_slice(&device, &x, [x.len() / 3, 3])?, Vec::new());
    for _ in 0..3 {
        values.extend(model.run([("x", &x)])?.get("y")?.read::<f32>()?.await?);
    }
    Ok(values)
}
