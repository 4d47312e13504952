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

pub(crate) struct Activations {
    pub buffers: Vec<Buffer>,
    /// The bytes of those that were allocated for this program.
    pub new_bytes: u64,
    /// The least that any placement could take.
    pub peak_live_bytes: u64,
}

pub(super) fn accesses(step: &Step) -> Accesses {
    Accesses {
        reads: step.reads().map(Buffer::id).collect(),
        writes: step.writes().map(Buffer::id).collect(),
    }
}

/// Replaces every placeholder in `steps` with a real buffer, except for the `arguments`. The `shared` buffers are used first.
pub(super) fn place(
    gpu: &Gpu,
    steps: &mut [Step],
    arguments: &HashSet<u64>,
    shared: &[Buffer],
) -> Result<Activations> {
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
    let (mut unused, mut new_bytes) = (shared.to_vec(), 0);
    unused.sort_by_key(|buffer| (buffer.bytes(), buffer.id()));
    unused.dedup_by_key(|buffer| buffer.id());
    let take = |&bytes: &u64| {
        if let Some(position) = unused.iter().position(|buffer| buffer.bytes() >= bytes) {
            return Ok(unused.remove(position));
        }
        // Sizes that grow from one program to the next then need a new buffer only when they double.
        let roomy = bytes.next_power_of_two().min(gpu.caps.binding_bytes).max(bytes);
        gpu.queue
            .allocate(if shared.is_empty() { bytes } else { roomy })
            .inspect(|buffer| new_bytes += buffer.allocated_bytes())
    };
    let buffers = assignment.buffers.iter().map(take).collect::<Result<Vec<_>>>()?;
    let real = positions.into_iter().map(|(id, position)| (id, buffers[assignment.places[position]].clone()));
    let real = real.collect();
    steps.iter_mut().for_each(|step| step.substitute(&real));
    Ok(Activations { buffers, new_bytes, peak_live_bytes })
}
