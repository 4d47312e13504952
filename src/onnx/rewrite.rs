//! Finds what exporters spell out in several nodes. The planner fuses only what keeps every byte, so the
//! patterns that change rounding are here.

use std::collections::{HashMap, HashSet};

use super::{
    attributes::Attributes,
    proto::{Attribute, Graph, Node, Tensor},
};
use crate::f16;

/// The initializers that a graph can read, by name.
pub(super) type Constants<'a> = HashMap<&'a str, &'a Tensor>;

/// The `QuantizeLinear` that follows a node, and the activation between them.
#[derive(Clone)]
pub(super) struct Requantize {
    pub scale: String,
    pub zero_point: String,
    pub bounds: Option<(f32, f32)>,
}

/// The nodes that an output needs, with the patterns replaced.
pub(super) fn rewrite(graph: &mut Graph, constants: &Constants<'_>) -> Vec<(Node, Option<Requantize>)> {
    dequantize_dynamic_layers(graph, constants);
    fuse(graph, constants)
}

fn operands<const N: usize>(node: &Node) -> Option<&[String; N]> {
    node.input[..].try_into().ok()
}

/// Dynamic quantization sums integers, casts the sums, and multiplies them by the product of two scales. That is
/// how a layer on dequantized operands is computed here, in one kernel, so those three nodes become such a layer.
fn dequantize_dynamic_layers(graph: &mut Graph, constants: &Constants<'_>) {
    let index = Index::new(graph, constants);
    let nodes = graph.node.iter().filter_map(|node| index.dynamic_layer(node)).flatten();
    let mut by_output: HashMap<String, Node> = nodes.map(|node| (node.output[0].clone(), node)).collect();
    for node in &mut graph.node {
        if let Some(replacement) = node.output.first().and_then(|output| by_output.remove(output)) {
            *node = replacement;
        }
    }
}

fn fuse(graph: &Graph, constants: &Constants<'_>) -> Vec<(Node, Option<Requantize>)> {
    let index = Index::new(graph, constants);
    let rewrite = |node: &Node| {
        index
            .layer_norm(node)
            .or_else(|| index.rms_norm(node))
            .map(|norm| (norm, None))
            .or_else(|| index.requantized(node))
            .unwrap_or_else(|| (node.clone(), None))
    };
    let mut needed: HashSet<String> = graph.output.iter().map(|info| info.name.clone()).collect();
    let mut nodes = Vec::new();
    for node in graph.node.iter().rev() {
        if node.output.iter().any(|output| !output.is_empty() && needed.contains(output)) {
            let (node, requantize) = rewrite(node);
            needed.extend(
                node.input
                    .iter()
                    .cloned()
                    .chain(requantize.iter().flat_map(|last| [last.scale.clone(), last.zero_point.clone()])),
            );
            nodes.push((node, requantize));
        }
    }
    nodes.reverse();
    nodes
}

struct Index<'a> {
    producers: HashMap<&'a str, &'a Node>,
    constants: &'a Constants<'a>,
    uses: HashMap<&'a str, usize>,
}

impl<'a> Index<'a> {
    fn new(graph: &'a Graph, constants: &'a Constants<'a>) -> Self {
        let mut uses = HashMap::new();
        for name in
            graph.node.iter().flat_map(|node| &node.input).chain(graph.output.iter().map(|info| &info.name))
        {
            *uses.entry(name.as_str()).or_default() += 1;
        }
        let producers =
            graph.node.iter().filter_map(|node| Some((node.output.first()?.as_str(), node))).collect();
        Self { producers, constants, uses }
    }

    fn producer(&self, name: &str, op_type: &str) -> Option<&'a Node> {
        self.producers.get(name).copied().filter(|node| node.is(op_type))
    }

    /// The producer of a value, if that value is its only result and has one reader.
    fn private(&self, name: &str) -> Option<&'a Node> {
        self.producers.get(name).copied().filter(|node| {
            self.uses.get(name) == Some(&1) && node.output.len() == 1 && node.subgraphs().next().is_none()
        })
    }

    /// The bytes of a constant of one element, if it has this type.
    fn scalar<const N: usize>(&self, name: &str, data_type: i32) -> Option<[u8; N]> {
        let tensor = self
            .constants
            .get(name)
            .filter(|tensor| tensor.data_type == data_type && tensor.dims.len() <= 1)?;
        let listed =
            [bytemuck::cast_slice::<_, u8>(&tensor.float_data), bytemuck::cast_slice(&tensor.int64_data)];
        listed.into_iter().chain([&tensor.raw_data[..]]).find_map(|bytes| bytes.try_into().ok())
    }

    fn float(&self, name: &str) -> Option<f32> {
        self.scalar(name, Tensor::FLOAT).map(f32::from_le_bytes)
    }

    /// As [`float`](Self::float), for either width.
    fn real(&self, name: &str) -> Option<f32> {
        let listed = || match self
            .constants
            .get(name)
            .filter(|tensor| tensor.data_type == Tensor::FLOAT16)?
            .int32_data[..]
        {
            [bits] => Some(f16::from_bits(bits as u16)),
            _ => None,
        };
        let half = || self.scalar(name, Tensor::FLOAT16).map(f16::from_le_bytes).or_else(listed);
        self.float(name).or_else(|| half().map(f32::from))
    }

    /// Merges a `QuantizeLinear` that has one constant scale, and any `Relu` or `Clip` before it, into the node before them.
    fn requantized(&self, quantize: &Node) -> Option<(Node, Option<Requantize>)> {
        let [x, scale, zero_point] = operands(quantize).filter(|_| quantize.is("QuantizeLinear"))?;
        let plain = quantize
            .attribute
            .iter()
            .all(|attribute| attribute.i() == 0 || ["axis", "saturate"].contains(&attribute.name.as_str()));
        self.float(scale).filter(|_| plain && !zero_point.is_empty())?;

        let mut layer = self.private(x)?;
        let bound = |position: usize, absent: f32| {
            layer
                .input
                .get(position)
                .filter(|name| !name.is_empty())
                .map_or(Some(absent), |name| self.float(name))
        };
        let bounds = match () {
            () if layer.is("Relu") => Some((0.0, f32::INFINITY)),
            () if layer.is("Clip") && layer.attribute.is_empty() => {
                bound(1, f32::NEG_INFINITY).zip(bound(2, f32::INFINITY)).filter(|(low, high)| low <= high)
            }
            () => None,
        };
        if bounds.is_some() {
            layer = self.private(layer.input.first()?)?;
        }
        let requantize = Requantize { scale: scale.clone(), zero_point: zero_point.clone(), bounds };
        Some((Node { output: quantize.output.clone(), ..layer.clone() }, Some(requantize)))
    }

    /// If `last` ends a dynamically quantized layer, the nodes that replace the integer layer, its cast and `last`.
    fn dynamic_layer(&self, last: &Node) -> Option<[Node; 3]> {
        let [cast, unit] = operands(last).filter(|_| last.is("Mul") && last.output.len() == 1)?;
        let cast = self.private(cast).filter(|node| node.is("Cast"))?;
        let layer = self.private(cast.input.first()?)?;
        let ([x, weights, x_zero, weight_zero], [x_scale, weight_scale]) =
            (operands(layer)?, operands(self.producer(unit, "Mul")?)?);
        let quantize = self.producer(x, "DynamicQuantizeLinear")?;
        let shape = |name: &str| self.constants.get(name).map(|tensor| &tensor.dims[..]);
        let op_type = match (shape(weights)?, shape(weight_scale)?) {
            ([_, columns], [count]) if layer.is("MatMulInteger") && count == columns => "MatMul",
            ([_, _], []) if layer.is("MatMulInteger") => "MatMul",
            (_, []) if layer.is("ConvInteger") => "Conv",
            _ => return None,
        };
        let fits = quantize.output.iter().eq([x, x_scale, x_zero])
            && Attributes::new(cast, 0).int("to") == Some(Tensor::FLOAT.into())
            && shape(weight_zero) == shape(weight_scale)
            && self.are_scales(weight_scale);
        let dequantize = |like: &Node, input: Vec<String>| Node {
            op_type: "DequantizeLinear".to_owned(),
            input,
            attribute: Vec::new(),
            ..like.clone()
        };
        fits.then(|| {
            [
                dequantize(layer, quantize.output.clone()),
                dequantize(cast, [weights, weight_scale, weight_zero].map(String::clone).into()),
                Node {
                    op_type: op_type.to_owned(),
                    input: [&layer.output[..], &cast.output].concat(),
                    output: last.output.clone(),
                    ..layer.clone()
                },
            ]
        })
    }

    /// Whether a constant is in the file itself, and holds only positive finite floats.
    fn are_scales(&self, name: &str) -> bool {
        self.constants.get(name).is_some_and(|tensor| {
            let raw = tensor.raw_data.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            tensor.data_type == Tensor::FLOAT
                && tensor.external_data.is_empty()
                && raw.chain(tensor.float_data.iter().copied()).all(|scale| scale.is_finite() && scale > 0.0)
        })
    }

    /// `(x - mean) / sqrt(mean((x - mean)^2) + epsilon)` over the last axis, with any weight and bias after it.
    fn layer_norm(&self, last: &Node) -> Option<Node> {
        let (node, affine) = self.before_rows(last, &["Add", "Mul"])?;
        let (centered, epsilon) = self.over_root_mean_square(node)?;
        let [x, mean] = operands(self.producer(centered, "Sub")?)?;
        (self.row_mean(mean)? == x).then(|| norm("LayerNormalization", x, affine, epsilon, last))
    }

    /// `x / sqrt(mean(x^2) + epsilon)` over the last axis, with any weight after it.
    fn rms_norm(&self, last: &Node) -> Option<Node> {
        let (node, weight) = self.before_rows(last, &["Mul"])?;
        let (x, epsilon) = self.over_root_mean_square(node)?;
        Some(norm("#RmsNorm", x, weight, epsilon, last))
    }

    /// Steps back from `node` over those of these operators that take a constant row. Returns the node before them, and
    /// the rows as a norm's inputs.
    fn before_rows<'b>(&'b self, mut node: &'b Node, op_types: &[&str]) -> Option<(&'b Node, Vec<String>)> {
        let is_row = |name: &String| {
            self.constants
                .get(name.as_str())
                .is_some_and(|tensor| tensor.dims.len() == 1 && tensor.dims[0] > 1)
        };
        let mut rows = Vec::new();
        for op_type in op_types {
            match operands(node).filter(|_| node.is(op_type)) {
                Some([x, constant] | [constant, x]) if is_row(constant) => {
                    rows.insert(0, constant.clone());
                    node = self.private(x)?;
                }
                _ if rows.is_empty() => {}
                _ => rows.insert(0, String::new()),
            }
        }
        Some((node, rows))
    }

    /// If `node` divides a value by `sqrt(mean(value^2) + epsilon)`, or multiplies it by the reciprocal: that value, and
    /// `epsilon`.
    fn over_root_mean_square<'b>(&'b self, node: &'b Node) -> Option<(&'b String, f32)> {
        let [a, b] = operands(node)?;
        let (x, root) = match () {
            () if node.is("Div") => (a, b),
            () if node.is("Mul") => {
                [(a, b), (b, a)].into_iter().find_map(|(x, factor)| Some((x, self.inverted(factor)?)))?
            }
            () => return None,
        };
        let [mean, epsilon] = operands(self.producer(self.producer(root, "Sqrt")?.input.first()?, "Add")?)?;
        let squares = self.producers.get(self.row_mean(mean)?)?;
        let [base, other] = operands(squares)?;
        let squared =
            (squares.is("Pow") && self.real(other) == Some(2.0)) || (squares.is("Mul") && other == base);
        self.real(epsilon)
            .filter(|&epsilon| squared && base == x && epsilon >= 0.0)
            .map(|epsilon| (x, epsilon))
    }

    /// What `name` is the reciprocal of.
    fn inverted(&self, name: &str) -> Option<&'a String> {
        let node = self.producers.get(name)?;
        match &node.input[..] {
            [x] if node.is("Reciprocal") => Some(x),
            [one, x] if node.is("Div") && self.real(one) == Some(1.0) => Some(x),
            _ => None,
        }
    }

    /// What `name` is the mean of, over the last axis and keeping it.
    fn row_mean(&self, name: &str) -> Option<&'a str> {
        let node = self.producer(name, "ReduceMean")?;
        let mut attributes = Attributes::new(node, 0);
        let axes = attributes
            .ints("axes")
            .or_else(|| Some(vec![i64::from_le_bytes(self.scalar(node.input.get(1)?, Tensor::INT64)?)]))?;
        (axes == [-1] && attributes.flag("keepdims", true)).then_some(node.input.first()?)
    }
}

/// The node that replaces a spelled-out norm, which ends in `last`.
fn norm(op_type: &str, x: &str, rows: Vec<String>, epsilon: f32, last: &Node) -> Node {
    let epsilon = Attribute {
        name: "epsilon".to_owned(),
        f: Some(epsilon),
        kind: Attribute::FLOAT,
        ..Attribute::default()
    };
    Node {
        op_type: op_type.to_owned(),
        input: [vec![x.to_owned()], rows].concat(),
        attribute: vec![epsilon],
        ..last.clone()
    }
}
