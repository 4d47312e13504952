//! Gives buffers to the tensors between a program's inputs and its outputs.

use std::collections::{HashMap, HashSet};

use crate::{
    error::Result,
    gpu::{Buffer, Gpu, Step},
    plan::{
        memory::{self, Lifetime},
        overlap::independent_outputs,
        schedule::Accesses,
    },
};

pub(super) struct Activations {
    pub allocated_bytes: u64,
    /// The least that any placement could take.
    pub peak_live_bytes: u64,
}

pub(super) fn accesses(step: &Step) -> Accesses {
    Accesses {
        reads: step.reads().map(Buffer::id).collect(),
        writes: step.writes().map(Buffer::id).collect(),
    }
}

/// Replaces every placeholder in `steps` with a real buffer, except for the `arguments`.
pub(super) fn place(gpu: &Gpu, steps: &mut [Step], arguments: &HashSet<u64>) -> Result<Activations> {
    let (mut positions, mut lifetimes) = (HashMap::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let is_activation = |buffer: &&Buffer| buffer.is_placeholder() && !arguments.contains(&buffer.id());
        for buffer in step.buffers.iter().filter(is_activation) {
            let position = *positions.entry(buffer.id()).or_insert_with(|| {
                lifetimes.push(Lifetime { bytes: buffer.bytes(), dispatches: index..=index });
                lifetimes.len() - 1
            });
            lifetimes[position].dispatches = *lifetimes[position].dispatches.start()..=index;
        }
    }
    let peak_live_bytes = memory::peak_bytes(&lifetimes);
    let independent = independent_outputs(&Vec::from_iter(steps.iter().map(accesses)));
    memory::give_unused_buffers(
        &mut lifetimes,
        independent.iter().filter_map(|id| positions.get(id).copied()),
    );

    let assignment = memory::assign(&lifetimes);
    let buffers =
        assignment.buffers.iter().map(|&bytes| gpu.queue.allocate(bytes)).collect::<Result<Vec<_>>>()?;
    let real = positions.into_iter().map(|(id, position)| (id, buffers[assignment.places[position]].clone()));
    let real = real.collect();
    steps.iter_mut().for_each(|step| step.substitute(&real));
    Ok(Activations { allocated_bytes: buffers.iter().map(Buffer::allocated_bytes).sum(), peak_live_bytes })
}
