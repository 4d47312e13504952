//! Records the operations of a function that is being traced, as a graph.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::length::Usage;
use crate::{
    dtype::DType,
    error::{Result, bail, ensure},
    kernel::array::{Array, Layout},
    lock::lock,
    op::Op,
    plan::graph::{Graph, Id, Node, Scales, Source, Value},
};

const MAX_NODES: usize = 1 << 18;

thread_local! {
    /// The tape of the function that this thread is tracing.
    static ACTIVE: RefCell<Option<Arc<Tape>>> = const { RefCell::new(None) };
}

/// The recording of one trace, until that ends.
pub(super) struct Tape(Mutex<Option<Recording>>);

#[derive(Default)]
pub(super) struct Recording {
    pub graph: Graph,
    pub constants: Vec<Arc<Array>>,
    /// What one run does to each state.
    pub states: Vec<Usage>,
    /// The node of each set of flags that a run must find clear, and the message for each flag. They are the graph's last outputs.
    pub checks: Vec<(Id, Vec<String>)>,
    known: HashMap<Identity, Id>,
}

/// What makes two constants the same.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The address of the array.
    Array(usize),
    /// The id of a buffer that holds plain, dense values, with their shape and type.
    Values(u64, Vec<usize>, DType),
}

impl Identity {
    fn of(array: &Arc<Array>) -> Self {
        match array.layout == Layout::Dense && array.encoding.is_none() && !array.is_external() {
            true => Self::Values(array.buffer.id(), array.shape.to_vec(), array.dtype),
            false => Self::Array(Arc::as_ptr(array).addr()),
        }
    }
}

/// The node that a tensor stands for.
#[derive(Clone)]
pub(super) struct Traced {
    pub tape: Arc<Tape>,
    id: Id,
}

/// What a tape needs to know of a tensor.
pub(super) struct Operand<'a> {
    pub array: &'a Arc<Array>,
    pub traced: Option<&'a Traced>,
    pub recomputed: Option<&'a Traced>,
    pub scalar: Option<u32>,
}

impl Operand<'_> {
    /// Whether the tensor has data now, but the program on `tape` must read or compute it anew in each run.
    pub fn is_live_in(&self, tape: &Arc<Tape>) -> bool {
        self.array.is_external() || self.recomputed.is_some_and(|node| Arc::ptr_eq(&node.tape, tape))
    }
}

impl Tape {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Recording::default()))))
    }

    /// The tape that this thread is tracing onto, if any.
    pub fn active() -> Option<Arc<Self>> {
        ACTIVE.try_with(|active| active.borrow().clone()).ok().flatten()
    }

    /// Calls `function` with this as the thread's active tape.
    pub fn while_active<T>(self: &Arc<Self>, function: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Tape>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVE.set(self.0.take());
            }
        }

        let _restore = Restore(ACTIVE.replace(Some(Arc::clone(self))));
        function()
    }

    pub fn input(self: &Arc<Self>, index: usize, array: &Array) -> Result<Traced> {
        self.push(|_| Ok(leaf(Source::Input(index), array, None)))
    }

    /// Adds a buffer of a state.
    pub fn state(self: &Arc<Self>, array: &Arc<Array>) -> Result<Traced> {
        self.push(|Recording { constants, .. }| {
            constants.push(Arc::clone(array));
            Ok(leaf(Source::State(constants.len() - 1), array, None))
        })
    }

    pub fn use_state(&self, usage: Usage) -> Result<()> {
        self.edit(|recording| {
            Usage::append(&mut recording.states, usage);
            Ok(())
        })
    }

    /// Adds an operation, and returns a node for each of its results.
    pub fn record(
        self: &Arc<Self>,
        method: &'static str,
        op: Op,
        operands: &[Option<Operand<'_>>],
        results: &[Array],
    ) -> Result<Vec<Traced>> {
        let first = self.push(|recording| {
            let operands = operands
                .iter()
                .map(|operand| operand.as_ref().map(|operand| self.id_of(recording, operand)).transpose());
            Ok(Node {
                operands: operands.collect::<Result<_>>()?,
                methods: vec![method],
                ..leaf(Source::Op(op), &results[0], None)
            })
        })?;
        let node = |(index, result): (usize, &Array)| match index {
            0 => Ok(first.clone()),
            _ => self.push(|_| {
                Ok(Node { operands: vec![Some(first.id)], ..leaf(Source::ResultOf(index), result, None) })
            }),
        };
        results.iter().enumerate().map(node).collect()
    }

    /// Ends the trace. Its tensors without data are of no use from here on.
    pub fn finish<'a>(self: &Arc<Self>, outputs: impl IntoIterator<Item = Operand<'a>>) -> Result<Recording> {
        let mut recording = lock(&self.0).take().unwrap_or_default();
        recording.graph.outputs =
            outputs.into_iter().map(|output| self.id_of(&mut recording, &output)).collect::<Result<_>>()?;
        recording.graph.outputs.extend(recording.checks.iter().map(|(id, _)| id));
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

    fn id_of(self: &Arc<Self>, recording: &mut Recording, operand: &Operand<'_>) -> Result<Id> {
        let &Operand { array, traced, recomputed, scalar } = operand;
        if let Some(node) = traced.or(recomputed.filter(|node| Arc::ptr_eq(self, &node.tape))) {
            ensure!(
                Arc::ptr_eq(self, &node.tape),
                "the tensor {} {:?} belongs to another trace",
                array.dtype,
                array.shape
            );
            return Ok(node.id);
        }
        let Recording { graph, constants, known, .. } = recording;
        Ok(*known.entry(Identity::of(array)).or_insert_with(|| {
            let source = if array.is_external() { Source::External } else { Source::Constant };
            constants.push(Arc::clone(array));
            graph.push(leaf(source(constants.len() - 1), array, scalar))
        }))
    }
}

impl Traced {
    #[cfg(feature = "onnx")]
    pub fn make_check(&self, messages: Vec<String>) -> Result<()> {
        self.tape.edit(|recording| {
            recording.checks.push((self.id, messages));
            Ok(())
        })
    }

    pub fn set_name(&self, name: &str) {
        // A trace that has ended has no use for the name.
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
