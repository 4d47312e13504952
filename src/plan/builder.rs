//! Builds small graphs for the passes' tests.

use super::graph::{Graph, Id, Node, Scales, Source, Value};
use crate::{
    dtype::DType,
    op::{
        Op,
        activation::Clamp,
        conv::{ConvOp, ConvShape},
        formula::{Argument, Formula, Function, Map},
        layer::Layer,
        quant::Granularity,
        view::{View, broadcast_shape},
        window::{Mode, Slide},
    },
    shape::Shape,
};

#[derive(Default)]
pub(super) struct GraphBuilder(Graph);

/// Bytes always have this quantization.
fn value(dtype: DType, shape: &[usize]) -> Value {
    let scales = if dtype.is_byte() { Scales::Constant(0.5, 3) } else { Scales::None };
    Value { shape: Shape::new(shape).unwrap(), dtype, scales, scalar: None }
}

impl GraphBuilder {
    pub fn finish(self, outputs: &[Id]) -> Graph {
        Graph { outputs: outputs.to_vec(), ..self.0 }
    }

    /// Each operation as `methods(operands)`.
    pub fn describe(graph: &Graph) -> Vec<String> {
        let operands = |node: &Node| node.ids().map(|id| id.to_string()).collect::<Vec<_>>().join(", ");
        graph
            .nodes
            .iter()
            .filter(|node| node.op().is_some())
            .map(|node| format!("{}({})", node.methods.join("+"), operands(node)))
            .collect()
    }

    fn leaf(&mut self, source: fn(usize) -> Source, value: Value) -> Id {
        self.0.push(Node {
            source: source(self.0.nodes.len()),
            operands: Vec::new(),
            value,
            methods: Vec::new(),
            name: None,
        })
    }

    fn op(&mut self, method: &'static str, op: Op, operands: &[Option<Id>], value: Value) -> Id {
        self.0.push(Node {
            source: Source::Op(op),
            operands: operands.to_vec(),
            value,
            methods: vec![method],
            name: None,
        })
    }

    fn shape(&self, id: Id) -> Shape {
        self.0.nodes[id].value.shape.clone()
    }

    fn qparams(&mut self) -> Option<Id> {
        Some(self.leaf(Source::Constant, value(DType::I8, &[0])))
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Id {
        self.leaf(Source::Input, value(dtype, shape))
    }

    pub fn q8_input(&mut self, shape: &[usize]) -> Id {
        self.input(DType::I8, shape)
    }

    pub fn scalar(&mut self, number: f32) -> Id {
        self.leaf(Source::Constant, Value { scalar: Some(number.to_bits()), ..value(DType::F32, &[]) })
    }

    pub fn map(&mut self, method: &'static str, function: Function, operands: &[Id]) -> Id {
        let mut formula = Formula::default();
        formula.push(
            function,
            &(0..operands.len()).map(Argument::Operand).collect::<Vec<_>>(),
            DType::F32,
            DType::F32,
        );
        let shape =
            broadcast_shape(&operands.iter().map(|&id| &*self.0.nodes[id].value.shape).collect::<Vec<_>>())
                .unwrap();
        let operands: Vec<_> = operands.iter().copied().map(Some).collect();
        self.op(method, Op::Map(Map::new(formula, shape.clone())), &operands, value(DType::F32, &shape))
    }

    pub fn relu(&mut self, x: Id) -> Id {
        let (result, mut formula) = (self.0.nodes[x].value.clone(), Formula::default());
        formula.clamp(Argument::Operand(0), Clamp::RELU, DType::F32);
        let op = if result.dtype.is_byte() {
            Op::ClampQ8(Clamp::RELU)
        } else {
            Op::Map(Map::new(formula, self.shape(x)))
        };
        self.op("relu", op, &[Some(x)], result)
    }

    pub fn quantize(&mut self, x: Id) -> Id {
        let qparams = self.qparams();
        self.op(
            "quantize",
            Op::Quantize(Granularity::default()),
            &[Some(x), qparams],
            value(DType::I8, &self.shape(x)),
        )
    }

    pub fn dequantize(&mut self, x: Id) -> Id {
        self.op("dequantize", Op::Cast(DType::F32), &[Some(x)], value(DType::F32, &self.shape(x)))
    }

    pub fn add_q8(&mut self, a: Id, b: Id) -> Id {
        let qparams = self.qparams();
        self.op("add", Op::AddQ8(Clamp::NONE), &[Some(a), Some(b), qparams], value(DType::I8, &self.shape(a)))
    }

    pub fn permute(&mut self, x: Id, order: &[isize]) -> Id {
        let view = View::permute(&self.shape(x), order).unwrap();
        self.op("permute", Op::View(view.clone()), &[Some(x)], value(DType::F32, &view.shape))
    }

    pub fn reshape(&mut self, x: Id, shape: &[usize]) -> Id {
        self.op("reshape", Op::Reshape(Shape::new(shape).unwrap()), &[Some(x)], value(DType::F32, shape))
    }

    /// Pointwise, to as many channels.
    pub fn conv(&mut self, x: Id, to_bytes: bool) -> Id {
        let (image, dtype) = (self.shape(x), if to_bytes { DType::I8 } else { DType::F32 });
        let weights = self.leaf(Source::Constant, value(DType::I8, &[image[1], image[1], 1, 1]));
        let shape = ConvShape::new(&image, &self.shape(weights), &[Slide::UNIT; 2], 1, Mode::Floor).unwrap();
        let conv = ConvOp { shape, layer: Layer::plain(dtype) };
        let output = self.qparams().filter(|_| to_bytes);
        self.op(
            "conv",
            Op::Conv(Box::new(conv)),
            &[Some(x), Some(weights), None, output, None, None, None],
            value(dtype, &image),
        )
    }
}
