//! Writes the nodes that take the place of a float layer.

use std::collections::HashSet;

use super::{
    calibrate::Scales,
    draft::{Draft, floats, node},
    layer::{BLOCK, Kind, Layer},
};
use crate::onnx::proto::{Attribute, Node, Tensor};

/// What a [`Quantizer`](super::Quantizer) makes of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// `QuantizeLinear` and `DequantizeLinear` around convolutions and products, with int8 weights by channel and ranges
    /// from samples. This is the fastest, and suits convolutional networks.
    #[default]
    StaticInt8,
    /// Int8 weights by channel, and inputs that are quantized in each run. Large embedding tables become int8 too. This
    /// needs no samples, and suits transformers.
    DynamicInt8,
    /// ONNX Runtime's `MatMulNBits` for products, with a scale for each 32 weights. All else stays float. This needs no
    /// samples, and suits decoders.
    Weights4Bit,
}

impl Scheme {
    pub(super) fn takes(self, layer: &Layer<'_>) -> bool {
        match layer.kind {
            Kind::Product => true,
            Kind::Convolution => self != Self::Weights4Bit,
            Kind::Embedding => self == Self::DynamicInt8,
        }
    }
}

pub(super) fn quantized(draft: &Draft, scheme: Scheme, layers: &[Layer<'_>], scales: &Scales) -> Draft {
    let mut writer = Writer::new(draft, scales);
    for original in &draft.graph.node {
        let mut node = original.clone();
        node.input.iter_mut().for_each(|input| *input = writer.rounded(input));
        match layers.iter().find(|layer| std::ptr::eq(layer.node, original)) {
            Some(layer) => writer.layer(scheme, layer, node),
            None => writer.push(node),
        }
    }
    writer.draft
}

/// The float model, with a quantized copy of each layer on the same input. Its outputs are the two results of each layer.
pub(super) fn side_by_side(draft: &Draft, scheme: Scheme, layers: &[Layer<'_>], scales: &Scales) -> Draft {
    let (mut writer, mut results) = (Writer::new(draft, scales), Vec::new());
    writer.draft.graph.node.clone_from(&draft.graph.node);
    for layer in layers {
        let mut copy = layer.node.clone();
        (copy.input[0], copy.output[0]) =
            (writer.rounded(&copy.input[0]), format!("{}#quantized", copy.output[0]));
        results.extend([layer.node.output[0].clone(), copy.output[0].clone()]);
        writer.layer(scheme, layer, copy);
    }
    writer.draft.showing(results)
}

/// New values are named after those that they derive from, with a suffix behind `#`, which exporters do not use.
struct Writer<'a> {
    draft: Draft,
    scales: &'a Scales,
    defined: HashSet<String>,
}

impl<'a> Writer<'a> {
    fn new(draft: &Draft, scales: &'a Scales) -> Self {
        let mut draft = draft.clone();
        draft.graph.node.clear();
        Self { draft, scales, defined: HashSet::new() }
    }

    /// Layers that share an input or weights share the nodes that quantize them.
    fn push(&mut self, node: Node) {
        if self.defined.insert(node.output.join("\0")) {
            self.draft.graph.node.push(node);
        }
    }

    fn emit(&mut self, op_type: &str, inputs: &[&str], output: String, attributes: Vec<Attribute>) -> String {
        self.push(node(op_type, inputs, &output, attributes));
        output
    }

    /// The value after a round trip through int8, if it has a scale.
    fn rounded(&mut self, x: &str) -> String {
        let Some(&(scale, zero_point)) = self.scales.get(x) else { return x.to_owned() };
        let scale = self.draft.add(format!("{x}#scale"), Tensor::FLOAT, &[], &[scale]);
        let zero_point = self.draft.add(format!("{x}#zero_point"), Tensor::INT8, &[], &[zero_point]);
        let bytes = self.emit("QuantizeLinear", &[x, &scale, &zero_point], format!("{x}#int8"), vec![]);
        self.emit("DequantizeLinear", &[&bytes, &scale, &zero_point], format!("{x}#rounded"), vec![])
    }

    /// The names of the bytes, the scale and the zero point that a run finds for a value.
    fn measured(&mut self, x: &str) -> [String; 3] {
        let output = ["uint8", "own_scale", "own_zero_point"].map(|part| format!("{x}#{part}"));
        self.push(Node {
            output: output.to_vec(),
            ..node("DynamicQuantizeLinear", &[x], &output[0], vec![])
        });
        output
    }

    /// Adds int8 weights, their scales and their zero points, and returns the three names.
    fn constants(
        &mut self,
        name: &str,
        dims: &[i64],
        values: &[i8],
        scales: &[f32],
        per_channel: bool,
    ) -> [String; 3] {
        let along = &[scales.len() as i64][..usize::from(per_channel)];
        [
            self.draft.add(format!("{name}#int8"), Tensor::INT8, dims, values),
            self.draft.add(format!("{name}#scale"), Tensor::FLOAT, along, scales),
            self.draft.add(format!("{name}#zero_point"), Tensor::INT8, along, &vec![0i8; scales.len()]),
        ]
    }

    /// `node` is the layer's, with the input and the output that it is to have.
    fn layer(&mut self, scheme: Scheme, layer: &Layer<'_>, mut node: Node) {
        match (scheme, layer.kind) {
            (Scheme::StaticInt8, _) => self.dequantized(layer, node),
            (Scheme::Weights4Bit, _) => self.four_bit_product(layer, node),
            (Scheme::DynamicInt8, Kind::Product) => self.integer_product(layer, node),
            (Scheme::DynamicInt8, Kind::Embedding) => self.embedding(layer, node),
            (Scheme::DynamicInt8, Kind::Convolution) => {
                let [bytes, scale, zero_point] = self.measured(&node.input[0]);
                node.input[0] = self.emit(
                    "DequantizeLinear",
                    &[&bytes, &scale, &zero_point],
                    format!("{bytes}#rounded"),
                    vec![],
                );
                self.dequantized(layer, node);
            }
        }
    }

    /// The same operator on dequantized weights. Where the input's scale is known, the bias becomes `int32`.
    fn dequantized(&mut self, layer: &Layer<'_>, mut node: Node) {
        let input_scale = self.scales.get(&layer.node.input[0]).map(|&(scale, _)| scale);
        let (values, scales) = layer.bytes(layer.channels(), input_scale);
        let bias = layer.bias.zip(input_scale);
        // With such a bias the scales depend on the layer, and not on the weights alone.
        let name = if bias.is_some() {
            format!("{}#weights", node.output[0])
        } else {
            format!("{}#{}", layer.weights.name, layer.axis)
        };
        let [values, scale, zero_point] = self.constants(&name, &layer.weights.dims, &values, &scales, true);
        let axis = |axis: usize| vec![Attribute::int("axis", axis as i64)];
        node.input[1] =
            self.emit("DequantizeLinear", &[&values, &scale, &zero_point], name, axis(layer.axis));
        if let Some((bias, input_scale)) = bias {
            let (name, units) = (
                format!("{}#bias", node.output[0]),
                Vec::from_iter(scales.iter().map(|scale| scale * input_scale)),
            );
            let sums = Vec::from_iter(
                floats(bias).iter().zip(&units).map(|(bias, unit)| (bias / unit).round_ties_even() as i32),
            );
            let sums = self.draft.add(format!("{name}#int32"), Tensor::INT32, &bias.dims, &sums);
            let units = self.draft.add(format!("{name}#scale"), Tensor::FLOAT, &bias.dims, &units);
            node.input[2] = self.emit("DequantizeLinear", &[&sums, &units], name, axis(0));
        }
        self.push(node);
    }

    /// The nodes that ONNX Runtime's quantizer writes, which runtimes know to fuse.
    fn integer_product(&mut self, layer: &Layer<'_>, node: Node) {
        let ((values, scales), terms, channels) =
            (layer.bytes(layer.channels(), None), layer.terms(), layer.channels());
        let values = Vec::from_iter(
            (0..values.len()).map(|index| values[layer.position(index / channels, index % channels)]),
        );
        let name = format!("{}#{}", layer.weights.name, layer.axis);
        let [weights, weight_scale, weight_zero] =
            self.constants(&name, &[terms as i64, channels as i64], &values, &scales, true);
        let ([x, x_scale, x_zero], y) = (self.measured(&node.input[0]), &node.output[0]);
        let sums =
            self.emit("MatMulInteger", &[&x, &weights, &x_zero, &weight_zero], format!("{y}#sums"), vec![]);
        let sums = self.emit(
            "Cast",
            &[&sums],
            format!("{y}#float_sums"),
            vec![Attribute::int("to", Tensor::FLOAT.into())],
        );
        let unit = self.emit("Mul", &[&x_scale, &weight_scale], format!("{y}#unit"), vec![]);
        self.finish_product(self::node("Mul", &[&sums, &unit], y, vec![]), &node);
    }

    fn four_bit_product(&mut self, layer: &Layer<'_>, node: Node) {
        let (codes, scales) = layer.nibbles();
        let [terms, channels, blocks, block] =
            [layer.terms(), layer.channels(), layer.terms().div_ceil(BLOCK), BLOCK].map(|size| size as i64);
        let name = format!("{}#{}", layer.weights.name, layer.axis);
        let codes =
            self.draft.add(format!("{name}#uint4"), Tensor::UINT8, &[channels, blocks, block / 2], &codes);
        let scales = self.draft.add(format!("{name}#scale"), Tensor::FLOAT, &[channels, blocks], &scales);
        let sizes = [("K", terms), ("N", channels), ("bits", 4), ("block_size", block)]
            .map(|(name, size)| Attribute::int(name, size));
        let product =
            self::node("MatMulNBits", &[&node.input[0], &codes, &scales], &node.output[0], sizes.into());
        self.draft.import("com.microsoft", 1);
        self.finish_product(Node { domain: "com.microsoft".into(), ..product }, &node);
    }

    /// Pushes the node that gives a product, and adds the bias if `original` is a `Gemm` with one.
    fn finish_product(&mut self, product: Node, original: &Node) {
        let name = original.label().to_owned();
        let Some(bias) = original.input.get(2).filter(|bias| !bias.is_empty()) else {
            return self.push(Node { name, ..product });
        };
        let (y, unbiased) = (&original.output[0], format!("{}#product", original.output[0]));
        self.push(Node { name: unbiased.clone(), output: vec![unbiased.clone()], ..product });
        self.push(Node { name, ..node("Add", &[&unbiased, bias], y, vec![]) });
    }

    fn embedding(&mut self, layer: &Layer<'_>, mut node: Node) {
        let (values, scales) = layer.bytes(1, None);
        let [table, scale, zero_point] =
            self.constants(&layer.weights.name, &layer.weights.dims, &values, &scales, false);
        let (y, rows) = (node.output[0].clone(), format!("{}#int8", node.output[0]));
        (node.input[0], node.output[0]) = (table, rows.clone());
        self.push(node);
        self.push(Node {
            name: format!("{rows}#rounded"),
            ..self::node("DequantizeLinear", &[&rows, &scale, &zero_point], &y, vec![])
        });
    }
}
