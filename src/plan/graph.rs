//! A traced function, as plain data.

use std::sync::Arc;

use crate::{
    dtype::DType,
    op::{
        Op,
        formula::{Argument, Formula, Function, Map},
    },
    shape::Shape,
};

/// The position of a node in its graph, which also identifies the node's value.
pub(crate) type Id = usize;

/// A node comes after its operands.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub source: Source,
    pub operands: Vec<Option<Id>>,
    pub value: Value,
    /// The methods that the node stands for, and the name that the user gave its result.
    pub methods: Vec<&'static str>,
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Input(usize),
    /// A tensor that the traced function captured, by its position among those.
    Constant(usize),
    /// A captured tensor in a host application's buffer, whose contents may differ from run to run.
    External(usize),
    /// A captured buffer that operations update in place. Only those on a state take one, and no pass moves them.
    State(usize),
    /// The node's value is the operation's first result.
    Op(Op),
    /// A later result, by its position, of the operation that is this node's one operand.
    ResultOf(usize),
}

/// What is known of a node's result.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Value {
    pub shape: Shape,
    pub dtype: DType,
    pub scales: Scales,
    /// For a constant of one element, its bits as a formula computes on them.
    pub scalar: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scales {
    None,
    /// One scale and zero point, which the host knows.
    Constant(f32, i32),
    Other,
}

impl Node {
    pub fn op(&self) -> Option<&Op> {
        match &self.source {
            Source::Op(op) => Some(op),
            _ => None,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> + use<'_> {
        self.operands.iter().copied().flatten()
    }

    /// Adds the methods and the name of `earlier`, which has been fused into this node.
    pub fn absorb(&mut self, earlier: &Self) {
        self.methods.splice(..0, earlier.methods.iter().copied());
        self.name = earlier.name.clone().or(self.name.take());
    }
}

/// Nodes that a pass adds in the middle of a graph. They get their places, and all nodes new ids, at its end.
pub(super) struct Insertions {
    first_id: Id,
    /// Each with the node that it goes ahead of.
    nodes: Vec<(Id, Node)>,
}

impl Insertions {
    pub fn new(graph: &Graph) -> Self {
        Self { first_id: graph.nodes.len(), nodes: Vec::new() }
    }

    /// Returns the id under which other nodes can take `node` as an operand.
    pub fn before(&mut self, later: Id, node: Node) -> Id {
        self.nodes.push((later, node));
        self.first_id + self.nodes.len() - 1
    }

    pub fn apply(self, graph: Graph) -> Graph {
        let old = graph.nodes.into_iter().enumerate().map(|(id, node)| (id, id, node));
        let new = (self.first_id..).zip(self.nodes).map(|(id, (later, node))| (later, id, node));
        // The sort is stable, so the new nodes stay ahead of the old one whose place they share.
        let mut all = Vec::from_iter(new.chain(old));
        all.sort_by_key(|&(place, ..)| place);
        let (mut moved, mut sorted) = (vec![0; all.len()], Graph::default());
        for (_, id, mut node) in all {
            node.operands.iter_mut().flatten().for_each(|operand| *operand = moved[*operand]);
            moved[id] = sorted.push(node);
        }
        Graph { outputs: graph.outputs.iter().map(|&id| moved[id]).collect(), ..sorted }
    }
}

impl Graph {
    pub fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// How many times each result is an operand or an output.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        self.nodes
            .iter()
            .flat_map(Node::ids)
            .chain(self.outputs.iter().copied())
            .for_each(|id| uses[id] += 1);
        uses
    }

    /// Makes node `id` compute `op`, which does the work of its operand `producer` too.
    pub fn fuse(&mut self, [id, producer]: [Id; 2], op: Op, operands: Vec<Option<Id>>) {
        let (earlier, later) = self.nodes.split_at_mut(id);
        (later[0].source, later[0].operands) = (Source::Op(op), operands);
        later[0].absorb(&earlier[producer]);
    }

    /// A node's work as a formula and its operands, if it is elementwise and the host knows its scales.
    pub fn as_map(&self, id: Id) -> Option<(Map, Vec<Id>)> {
        let Node { value, .. } = &self.nodes[id];
        let (op, operands) = (self.nodes[id].op()?, self.nodes[id].ids().collect::<Vec<_>>());
        let quant = match (op, value.scales) {
            (Op::Map(map), _) => return Some((map.clone(), operands)),
            (Op::Cast(_), _) => None,
            (Op::Quantize(_), Scales::Constant(scale, zero_point)) if value.dtype.is_byte() => {
                Some((scale, zero_point))
            }
            _ => return None,
        };

        let (x, mut formula) = (&self.nodes[operands[0]].value, Formula::default());
        let (real, dtype) = match x.scales {
            Scales::None => (Argument::Operand(0), x.dtype),
            Scales::Constant(scale, zero_point) if x.dtype.is_byte() => (
                formula.rescale(Function::Dequantize, Argument::Operand(0), (scale, zero_point), DType::F32),
                DType::F32,
            ),
            _ => return None,
        };
        let result = formula.convert(real, dtype, if quant.is_some() { DType::F32 } else { value.dtype });
        let result =
            quant.map_or(result, |quant| formula.rescale(Function::Quantize, result, quant, value.dtype));
        Some((
            Map { quant, ..Map::new(formula.finish(result, value.dtype), value.shape.clone()) },
            vec![operands[0]],
        ))
    }

    /// Makes a node compute `map`. Operands that it names twice or never are dropped.
    pub fn set_map(&mut self, id: Id, mut map: Map, operands: &[Id]) {
        let mut kept = Vec::new();
        for argument in map.formula.arguments_mut() {
            if let Argument::Operand(index) = argument {
                let operand = Some(operands[*index]);
                *index = kept.iter().position(|&other| other == operand).unwrap_or(kept.len());
                kept.extend((*index == kept.len()).then_some(operand));
            }
        }
        (self.nodes[id].source, self.nodes[id].operands) = (Source::Op(Op::Map(map)), kept);
    }
}
