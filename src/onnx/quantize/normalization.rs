//! Folds batch normalization into the convolution before it, so that the two are quantized as one.

use super::draft::{Draft, floats};
use crate::onnx::{
    attributes::Attributes,
    proto::{Node, Tensor},
};

pub(super) fn fold(draft: &mut Draft) {
    let mut position = 0;
    while let Some(conv) = draft.graph.node.get(position).cloned() {
        if let Some(folded) = folded(draft, conv) {
            draft.graph.node.retain(|node| node.output != folded.output);
            draft.graph.node[position] = folded;
        }
        position += 1;
    }
}

/// The convolution that gives the normalization's result.
fn folded(draft: &mut Draft, conv: Node) -> Option<Node> {
    let norm = draft.sole_reader(conv.output.first().filter(|_| conv.is("Conv"))?)?;
    let ([_, gain, shift, mean, variance], [y], true) =
        (&norm.input[..], &norm.output[..], norm.is("BatchNormalization"))
    else {
        return None;
    };
    let weights = draft.weights(conv.input.get(1)?)?;
    let (dims, channels) = (weights.dims.clone(), *weights.dims.first()?);
    let vector = |name: &String| draft.weights(name).filter(|tensor| tensor.dims == [channels]).map(floats);
    let (gain, shift, mean, variance) = (vector(gain)?, vector(shift)?, vector(mean)?, vector(variance)?);
    let mut bias =
        conv.input.get(2).filter(|name| !name.is_empty()).map_or(Some(vec![0.0; gain.len()]), vector)?;
    let (epsilon, mut values) = (Attributes::new(norm, 0).float("epsilon").unwrap_or(1e-5), floats(weights));
    let length = values.len() / gain.len();
    for (channel, filter) in values.chunks_mut(length).enumerate() {
        let factor = gain[channel] / (variance[channel] + epsilon).sqrt();
        filter.iter_mut().for_each(|value| *value *= factor);
        bias[channel] = (bias[channel] - mean[channel]) * factor + shift[channel];
    }
    let y = y.clone();
    let weights = draft.add(format!("{y}_weights"), Tensor::FLOAT, &dims, &values);
    let bias = draft.add(format!("{y}_bias"), Tensor::FLOAT, &[channels], &bias);
    Some(Node {
        name: conv.label().into(),
        input: vec![conv.input[0].clone(), weights, bias],
        output: vec![y],
        ..conv
    })
}
