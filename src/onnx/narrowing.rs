//! Makes the layers of a float model multiply in `f16`, where the caller has asked for that.

use super::{
    proto::{Attribute, Graph, Node, Tensor},
    rewrite::Constants,
};

/// Puts casts around each convolution and matrix product whose weights are an `f32` constant. Its sums stay `f32`, and
/// the casts of the weights run once, at load.
pub(super) fn narrow_layers(graph: &mut Graph, constants: &Constants<'_>) {
    let mut nodes = Vec::new();
    for mut node in std::mem::take(&mut graph.node) {
        let is_layer = ["Conv", "ConvTranspose", "MatMul", "Gemm"].iter().any(|name| node.is(name));
        let weights = node.input.get(1).and_then(|name| constants.get(name.as_str()));
        if !is_layer || weights.is_none_or(|weights| weights.data_type != Tensor::FLOAT) {
            nodes.push(node);
            continue;
        }
        let (result, name) = (node.output[0].clone(), node.label().to_owned());
        let cast = |from: String, to: String, data_type: i32| Node {
            name: name.clone(),
            op_type: "Cast".to_owned(),
            input: vec![from],
            output: vec![to],
            attribute: vec![Attribute::int("to", data_type.into())],
            ..Node::default()
        };
        for (position, operand) in node.input.iter_mut().enumerate().take(2) {
            let narrow = format!("{result}#{position}");
            nodes.push(cast(std::mem::replace(operand, narrow.clone()), narrow, Tensor::FLOAT16));
        }
        node.output[0] = format!("{result}#f16");
        let widen = cast(node.output[0].clone(), result, Tensor::FLOAT);
        nodes.extend([node, widen]);
    }
    graph.node = nodes;
}
