//! Infers the element types of outputs that a model declares by name alone.

use std::collections::HashMap;

use super::{
    attributes::Attributes,
    proto::{Graph, Node, Tensor, ValueInfo},
};

/// ONNX's code for the type of each value.
type Types<'a> = HashMap<&'a str, i32>;

/// `graph` has been [prepared](super::prepare).
pub(super) fn declare_outputs(graph: &mut Graph) {
    // A sequence or a map has a type, though not a tensor's.
    let is_open = |info: &ValueInfo| {
        info.kind.as_ref().is_none_or(|kind| kind.tensor.as_ref().is_some_and(|tensor| tensor.elem_type == 0))
    };
    if graph.output.iter().any(is_open) {
        let inferred = output_types(graph, &Types::new());
        for (info, ty) in graph.output.iter_mut().zip(inferred).filter(|(info, _)| is_open(info)) {
            info.kind.get_or_insert_default().tensor.get_or_insert_default().elem_type = ty.unwrap_or(0);
        }
    }
}

fn output_types(graph: &Graph, outer: &Types<'_>) -> Vec<Option<i32>> {
    let declared = |info: &ValueInfo| Some(info.kind.as_ref()?.tensor.as_ref()?.elem_type);
    let mut types: Types<'_> = (graph.input.iter())
        .filter_map(|info| {
            Some((info.name.as_str(), declared(info).or(outer.get(info.name.as_str()).copied())?))
        })
        .chain(graph.tensors().map(|tensor| (tensor.name.as_str(), tensor.data_type)))
        .collect();
    for node in &graph.node {
        let results = match node.subgraphs().next() {
            // The first result of a loop's body is its condition.
            Some(body) => {
                output_types(body, &types).into_iter().skip(usize::from(node.is("Loop"))).collect::<Vec<_>>()
            }
            None => (0..node.output.len()).map(|output| result_type(node, output, &types)).collect(),
        };
        types.extend(node.output.iter().zip(results).filter_map(|(name, ty)| Some((name.as_str(), ty?))));
    }
    graph.output.iter().map(|info| types.get(info.name.as_str()).copied()).collect()
}

/// Most results have the type of the first input.
fn result_type(node: &Node, output: usize, types: &Types<'_>) -> Option<i32> {
    let input = |position: usize| {
        types.get(node.input.get(position).filter(|name| !name.is_empty())?.as_str()).copied()
    };
    let stated =
        |name: &str| Attributes::new(node, 0).int(name).map(|code| code as i32).filter(|&code| code != 0);
    match (node.op_type.as_str(), output) {
        ("Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf", _)
        | ("Dropout", 1) => Some(Tensor::BOOL),
        ("Shape" | "Size" | "ArgMin" | "ArgMax" | "NonZero" | "NonMaxSuppression", _)
        | ("MaxPool" | "TopK" | "Unique", 1..) => Some(Tensor::INT64),
        ("MatMulInteger" | "ConvInteger", _) | ("EmbedLayerNormalization", 1) => Some(Tensor::INT32),
        ("DynamicQuantizeLinear", 0 | 2) => Some(Tensor::UINT8),
        ("LayerNormalization" | "SimplifiedLayerNormalization", 1 | 2) => Some(Tensor::FLOAT),
        ("Cast" | "BitCast", _) => stated("to"),
        ("EyeLike" | "Bernoulli" | "RandomUniformLike" | "RandomNormalLike", _) => {
            stated("dtype").or(input(0))
        }
        ("RandomUniform" | "RandomNormal", _) => stated("dtype").or(Some(Tensor::FLOAT)),
        ("Multinomial", _) => stated("dtype").or(Some(Tensor::INT32)),
        ("LinearAttention", 1..) => input(3).or(input(0)),
        ("HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix", _) => {
            stated("output_datatype").or(Some(Tensor::FLOAT))
        }
        ("CastLike" | "Where" | "QLinearWhere" | "RMSNormalization" | "SimplifiedLayerNormalization", _) => {
            input(1)
        }
        (
            "OneHot"
            | "GatherBlockQuantized"
            | "EmbedLayerNormalization"
            | "QLinearConcat"
            | "MatMulIntegerToFloat",
            _,
        ) => input(2),
        ("ConstantOfShape", _) => input(1).or(Some(Tensor::FLOAT)),
        ("QuantizeLinear", _) => input(2).or(stated("output_dtype")).or(Some(Tensor::UINT8)),
        ("DequantizeLinear", _) => stated("output_dtype").or(input(1)),
        ("QLinearConv" | "QLinearMatMul", _) => input(7),
        ("QGemm", _) => input(8).or(input(7).and(input(0))).or(Some(Tensor::FLOAT)),
        _ => input(0),
    }
}
