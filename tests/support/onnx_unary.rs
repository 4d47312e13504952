//! Builds and runs ONNX models with one input and one output.

use tensor8::{Element, Result, Tensor, onnx::Model};

use super::{
    Host, device,
    onnx_file::{FLOAT, Graph},
    tensor,
};

/// A graph from `x`, of any shape, to `y`.
pub fn from_to(x: i64, y: i64) -> Graph {
    Graph::default().open_input("x", x).output("y", y)
}

pub fn floats() -> Graph {
    from_to(FLOAT, FLOAT)
}

pub fn output<T: Element>(graph: Graph, opset: i64, x: &[T], shape: &[usize]) -> Result<Tensor> {
    Ok(Model::from_bytes(device(), graph.file(opset))?.run([("x", &tensor(device(), x, shape))])?[0].clone())
}

#[track_caller]
pub fn values<T: Element>(graph: Graph, opset: i64, x: &[T], shape: &[usize]) -> Vec<f64> {
    Host::read(&output(graph, opset, x, shape).unwrap())
}
