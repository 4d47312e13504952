//! Records operations on tensors that stand for a program's values.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::Tensor;
use crate::{
    error::{Result, bail, ensure},
    kernel::array::Array,
    lock::lock,
    op::Op,
    plan::graph::{Graph, Id, Node, Scales, Source, Value},
};

const MAX_NODES: usize = 1 << 18;

/// The recording of one trace, until that ends.
pub(super) struct Tape(Mutex<Option<Recording>>);

#[derive(Default)]
pub(super) struct Recording {
    pub graph: Graph,
    pub constants: Vec<Arc<Array>>,
    /// The node of each constant, by the address of its array.
    known: HashMap<usize, Id>,
}

/// What a traced tensor stands for.
#[derive(Clone)]
pub(super) struct Traced {
    pub tape: Arc<Tape>,
    id: Id,
}

impl Tape {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Recording::default()))))
    }

    pub fn input(self: &Arc<Self>, index: usize, array: &Array) -> Result<Traced> {
        self.push(|_| Ok(leaf(Source::Input(index), array, None)))
    }

    pub fn record(
        self: &Arc<Self>,
        method: &'static str,
        op: Op,
        operands: &[Option<&Tensor>],
        result: &Array,
    ) -> Result<Traced> {
        self.push(|recording| {
            let operands = operands
                .iter()
                .map(|operand| operand.map(|tensor| self.id_of(recording, tensor)).transpose());
            Ok(Node {
                operands: operands.collect::<Result<_>>()?,
                methods: vec![method],
                ..leaf(Source::Op(op), result, None)
            })
        })
    }

    /// Ends the trace. Its tensors are of no use from here on.
    pub fn finish<'a>(self: &Arc<Self>, outputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Recording> {
        let mut recording = lock(&self.0).take().unwrap_or_default();
        recording.graph.outputs =
            outputs.into_iter().map(|output| self.id_of(&mut recording, output)).collect::<Result<_>>()?;
        Ok(recording)
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        match &mut *lock(&self.0) {
            Some(recording) => change(recording),
            None => bail!(InvalidArgument, "the tensor stands for a value in a trace that has ended"),
        }
    }

    fn push(self: &Arc<Self>, node: impl FnOnce(&mut Recording) -> Result<Node>) -> Result<Traced> {
        let id = self.edit(|recording| {
            if recording.graph.nodes.len() >= MAX_NODES {
                bail!(Limit, "the trace exceeds the limit of {MAX_NODES} operations and constants");
            }
            node(recording).map(|node| recording.graph.push(node))
        })?;
        Ok(Traced { tape: Arc::clone(self), id })
    }

    fn id_of(self: &Arc<Self>, recording: &mut Recording, tensor: &Tensor) -> Result<Id> {
        if let Some(traced) = &tensor.traced {
            ensure!(Arc::ptr_eq(self, &traced.tape), "{tensor:?} belongs to another trace");
            return Ok(traced.id);
        }
        let Recording { graph, constants, known } = recording;
        Ok(*known.entry(Arc::as_ptr(&tensor.array).addr()).or_insert_with(|| {
            constants.push(Arc::clone(&tensor.array));
            graph.push(leaf(Source::Constant(constants.len() - 1), &tensor.array, tensor.scalar))
        }))
    }
}

impl Traced {
    pub fn set_name(&self, name: &str) {
        // A trace that has ended has no use for it.
        _ = self.tape.edit(|recording| {
            Ok(recording.graph.nodes[self.id].name.get_or_insert_with(|| name.into()).len())
        });
    }
}

fn leaf(source: Source, array: &Array, scalar: Option<u32>) -> Node {
    let scales = match array.encoding.as_ref().map(|encoding| encoding.scalar(array.dtype)) {
        None => Scales::None,
        Some(Some((scale, zero_point))) => Scales::Constant(scale, zero_point),
        Some(None) => Scales::Other,
    };
    let value = Value { shape: array.shape.clone(), dtype: array.dtype, scales, scalar };
    Node { source, operands: Vec::new(), value, methods: Vec::new(), name: None }
}
