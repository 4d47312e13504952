//! Lowers the concatenations whose parts are written in place.

use std::collections::{HashMap, HashSet};

use crate::{
    error::{ErrorKind, Result},
    gpu::Stream,
    kernel::{
        self,
        array::{Array, Layout},
        concat::copy_into,
    },
    op::Op,
    plan::{
        concat::{Slot, slots},
        graph::{Graph, Id},
    },
};

pub(super) struct Joins<'a> {
    graph: &'a Graph,
    slots: HashMap<Id, Slot>,
    /// The result of each concatenation that a part has been written into.
    results: HashMap<Id, Array>,
    /// Those parts.
    written: HashSet<Id>,
}

impl<'a> Joins<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, slots: slots(graph), results: HashMap::new(), written: HashSet::new() }
    }

    /// Runs node `id` if it is such a part or such a concatenation. Either gives the concatenation's result, which only that
    /// reads from a part.
    pub fn run(
        &mut self,
        stream: &Stream,
        id: Id,
        op: &Op,
        operands: &[Option<&Array>],
    ) -> Result<Option<Array>> {
        if let Some(&slot) = self.slots.get(&id) {
            return self.write_part(stream, id, slot, op, operands);
        }
        let Some(whole) = self.results.remove(&id) else { return Ok(None) };
        let mut first = 0;
        for (part, array) in self.graph.nodes[id].ids().zip(operands.iter().flatten()) {
            if !self.written.contains(&part) {
                copy_into(stream, array, (&whole, first))?;
            }
            first += self.graph.nodes[part].value.shape[1];
        }
        Ok(Some(whole))
    }

    fn write_part(
        &mut self,
        stream: &Stream,
        id: Id,
        Slot { concat, first_channel }: Slot,
        op: &Op,
        operands: &[Option<&Array>],
    ) -> Result<Option<Array>> {
        let value = &self.graph.nodes[concat].value;
        let allocate = || Array::allocate(stream, value.shape.clone(), value.dtype, Layout::ChannelsLast);
        let whole = match self.results.get(&concat).cloned().map_or_else(allocate, Ok) {
            // A result that is too large to bind is joined from separate parts.
            Err(error) if error.kind() == ErrorKind::Limit => return Ok(None),
            whole => whole?,
        };
        let written = kernel::run_into(stream, op, operands, (&whole, first_channel))?;
        if let Some(whole) = &written {
            self.results.insert(concat, whole.clone());
            self.written.insert(id);
        }
        Ok(written)
    }
}
