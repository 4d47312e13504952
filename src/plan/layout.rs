//! Keeps activations channels-last between layers.
//!
//! Convolution and pooling read and write that layout, and elementwise kernels follow their operands. This
//! pass covers the way in: an elementwise node that feeds a layer writes channels-last itself, which spares
//! the dispatch that would convert its result.

use super::graph::Graph;
use crate::op::{Op, layer::Layer};

pub(super) fn keep_channels_last(mut graph: Graph) -> Graph {
    let mut wanted = vec![false; graph.nodes.len()];
    for id in (0..graph.nodes.len()).rev() {
        // A residual that is broadcast may have too few axes to be an image.
        wanted[id] &= graph.nodes[id].value.shape.len() > 2;
        if let Some((mut map, operands)) = graph.as_map(id).filter(|_| wanted[id]) {
            map.channels_last = true;
            graph.set_map(id, map, &operands);
        }
        let node = &graph.nodes[id];
        let images: &[usize] = match node.op() {
            Some(Op::Conv(_)) => &[Layer::INPUT, Layer::RESIDUAL],
            Some(Op::Pool { .. }) => &[0],
            Some(Op::AddQ8(_)) if wanted[id] => &[0, 1],
            _ => &[],
        };
        images
            .iter()
            .filter_map(|&position| node.operands[position])
            .for_each(|operand| wanted[operand] = true);
    }
    graph
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{dtype::DType, plan::builder::GraphBuilder};

    #[test]
    fn only_what_feeds_a_layer_is_written_channels_last() {
        let mut builder = GraphBuilder::default();
        let x = builder.input(DType::F32, &[1, 8, 8, 8]);
        let (fed, returned) = (builder.quantize(x), builder.quantize(x));
        let y = builder.conv(fed, true);
        let graph = keep_channels_last(builder.finish(&[y, returned]));
        assert_eq!([fed, returned].map(|id| graph.as_map(id).unwrap().0.channels_last), [true, false]);
    }
}
