//! Keeps weights of four bits packed: gives each product a node that lays them out for the kernels, once.

use std::collections::{HashMap, HashSet};

use super::{
    attributes::Attributes,
    proto::{Attribute, Graph, Node, Tensor},
    rewrite::Constants,
};
use crate::op::packed::UNIT;

/// The attribute of a node whose data was `int4` or `uint4` in the file, and is loaded with a byte for each value.
pub(super) const UNPACKED: &str = "#unpacked";

fn is_microsoft(node: &Node, op_type: &str) -> bool {
    node.domain == "com.microsoft" && node.op_type == op_type
}

/// The constants of four bits that only nodes which dequantize read. Those may be loaded as bytes, but any other node
/// would then compute on the wrong type.
pub(super) fn only_dequantized(graph: &Graph) -> HashSet<&String> {
    let mut names = HashSet::from_iter(
        graph.initializer.iter().filter(|tensor| tensor.has_four_bits()).map(|tensor| &tensor.name),
    );
    let others = graph
        .node
        .iter()
        .filter(|node| !node.is("DequantizeLinear") && !is_microsoft(node, "GatherBlockQuantized"));
    for name in others.flat_map(|node| &node.input).chain(graph.output.iter().map(|info| &info.name)) {
        names.remove(name);
    }
    names
}

/// A `DequantizeLinear` that this leaves without a reader is dropped later, with all such nodes.
pub(super) fn pack_weights(graph: &mut Graph, constants: &Constants<'_>) {
    let four_bits = |name: Option<&String>| {
        constants.get(name?.as_str()).copied().filter(|tensor| tensor.has_four_bits())
    };
    let (mut dequantized, mut nodes) = (HashMap::<String, Node>::new(), Vec::new());
    for mut node in std::mem::take(&mut graph.node) {
        let data = four_bits(node.input.first());
        let mut pack = None;
        if is_microsoft(&node, "GatherBlockQuantized") && data.is_some() {
            node.attribute.push(Attribute::int(UNPACKED, 1));
        } else if is_microsoft(&node, "MatMulNBits") && node.input.len() > 2 {
            pack = Some(Node { input: node.input.iter().skip(1).take(3).cloned().collect(), ..node.clone() });
        } else if let Some(sizes) =
            data.filter(|_| node.is("DequantizeLinear")).and_then(|data| product_sizes(&node, data))
        {
            dequantized.insert(node.output[0].clone(), Node { attribute: sizes, ..node.clone() });
        } else if let Some(source) =
            node.input.get(1).and_then(|name| dequantized.get(name)).filter(|_| node.is("MatMul"))
        {
            (node.op_type, node.domain, node.attribute) =
                ("MatMulNBits".into(), "com.microsoft".into(), source.attribute.clone());
            pack = Some(Node {
                attribute: [&source.attribute[..], &[Attribute::int(UNPACKED, 1)]].concat(),
                ..source.clone()
            });
        }
        if let Some(pack) = pack {
            let output = Vec::from(["codes", "table"].map(|part| format!("{}#{part}", node.output[0])));
            node.input.splice(1..node.input.len().min(4), output.iter().cloned().chain([String::new()]));
            nodes.push(Node { op_type: "#Pack".into(), domain: node.domain.clone(), output, ..pack });
        }
        nodes.push(node);
    }
    graph.node = nodes;
}

/// The attributes of a `MatMulNBits`, if the node gives a matrix whose blocks run along the axis that a product sums.
fn product_sizes(dequantize: &Node, data: &Tensor) -> Option<Vec<Attribute>> {
    let (mut attributes, &[inputs @ 1..0x4000_0000, outputs @ 1..0x4000_0000]) =
        (Attributes::new(dequantize, 0), &data.dims[..])
    else {
        return None;
    };
    let block = attributes
        .int("block_size")
        .filter(|&block| (1..inputs).contains(&block) && block % UNIT as i64 == 0)?;
    matches!(attributes.int("axis"), Some(0 | -2)).then(|| {
        [("K", inputs), ("N", outputs), ("block_size", block)]
            .map(|(name, size)| Attribute::int(name, size))
            .into()
    })
}
