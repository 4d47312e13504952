//! From a planned graph to a list of dispatches that is ready to replay.

mod lower;
pub(crate) mod profile;

use std::{collections::HashMap, sync::Arc};

use lower::{Lowered, Work, lower};
use profile::Profile;

use crate::{
    error::Result,
    gpu::{Buffer, Gpu, Mode, Replay, Step, Stream},
    kernel::array::Array,
    plan::{
        graph::Graph,
        memory::{self, Lifetime},
        schedule::{Access, When, schedule},
    },
};

pub(crate) struct Executable {
    pub replay: Replay,
    /// With placeholders for what differs from run to run.
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// Those placeholders: the inputs', and then the ones that a run allocates.
    arguments: Vec<Buffer>,
    /// What each dispatch of a run does.
    pub work: Vec<Work>,
    pub memory: ProgramMemory,
    /// Last, so that it outlives the bind groups.
    gpu: Arc<Gpu>,
}

/// The device memory that a [`Program`](crate::Program) uses, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgramMemory {
    /// The buffers that hold the tensors between its inputs and its outputs.
    pub activations: u64,
    /// The largest set of those tensors that is alive at once, which `activations` cannot go under.
    pub peak_live: u64,
    /// Packed weights and other constants. Programs that are traced from the same weights share them.
    pub constants: u64,
    /// What each run allocates for its outputs.
    pub outputs: u64,
}

/// The buffers of an array that may be placeholders: its values, and its scales.
fn parts(array: &Array) -> impl Iterator<Item = &Buffer> {
    [&array.buffer].into_iter().chain(array.encoding.as_ref().map(|encoding| &encoding.table))
}

fn placeholders(arrays: &[Array]) -> impl Iterator<Item = &Buffer> {
    arrays.iter().flat_map(parts).filter(|buffer| buffer.is_placeholder())
}

impl Executable {
    /// `make_inputs` gives new placeholders each time.
    pub fn build(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        constants: &[Arc<Array>],
        make_inputs: impl Fn() -> Result<Vec<Array>>,
    ) -> Result<Self> {
        gpu.with_fallback(|| Self::try_build(gpu, graph, constants, &make_inputs))
    }

    fn try_build(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        constants: &[Arc<Array>],
        make_inputs: impl Fn() -> Result<Vec<Array>>,
    ) -> Result<Self> {
        // Packing weights would compile its pipelines one by one, so a rehearsal first finds them all.
        let dry_run = lower(&Stream::new(gpu, Mode::DryRun), graph, constants, &make_inputs()?)?;
        gpu.pipelines.compile_for(&dry_run.steps);

        let inputs = make_inputs()?;
        let Lowered { steps, work, outputs } =
            lower(&Stream::new(gpu, Mode::Record), graph, constants, &inputs)?;
        let mut arguments: Vec<Buffer> = placeholders(&inputs).cloned().collect();
        let given = arguments.len();
        for buffer in placeholders(&outputs) {
            if arguments.iter().all(|known| known.id() != buffer.id()) {
                arguments.push(buffer.clone());
            }
        }

        let access = |step: &Step| Access {
            reads: step.inputs.iter().map(Buffer::id).collect(),
            writes: step.output.id(),
        };
        let ids: Vec<u64> = arguments.iter().map(Buffer::id).collect();
        let when = schedule(&steps.iter().map(access).collect::<Vec<_>>(), &ids[..given], &ids[given..]);
        let (mut real, mut repeated) = (HashMap::new(), Vec::new());
        for ((mut step, work), when) in steps.into_iter().zip(work).zip(when) {
            match when {
                When::Never => {}
                When::Once => {
                    // Its inputs too, since no dispatch writes an empty tensor.
                    step.give_memory(gpu, &mut real)?;
                    gpu.enqueue(&step)?;
                }
                When::EveryRun => {
                    step.substitute(&real);
                    repeated.push((step, work));
                }
            }
        }
        let (mut steps, work): (Vec<Step>, Vec<Work>) = repeated.into_iter().unzip();

        let constants: HashMap<u64, u64> = steps
            .iter()
            .flat_map(Step::buffers)
            .filter(|buffer| !buffer.is_placeholder())
            .map(|buffer| (buffer.id(), buffer.bytes()))
            .collect();
        let (activations, peak_live) = place_activations(gpu, &mut steps, &ids)?;
        let memory = ProgramMemory {
            activations,
            peak_live,
            constants: constants.values().sum(),
            outputs: arguments[given..].iter().map(Buffer::bytes).sum(),
        };
        Ok(Self {
            gpu: Arc::clone(gpu),
            replay: gpu.prepare_replay(steps, &arguments)?,
            inputs,
            outputs,
            arguments,
            work,
            memory,
        })
    }

    /// The inputs lie as those that the program was built for.
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let buffers = self.buffers(inputs)?;
        self.gpu.replay(&self.replay, &buffers, placeholders(&self.inputs).count())?;
        let real = |buffer: &mut Buffer| {
            let position = self.arguments.iter().position(|argument| argument.id() == buffer.id());
            position.into_iter().for_each(|position| *buffer = buffers[position].clone());
        };
        let mut outputs = self.outputs.clone();
        for output in &mut outputs {
            real(&mut output.buffer);
            output.encoding.iter_mut().for_each(|encoding| real(&mut encoding.table));
        }
        Ok(outputs)
    }

    pub fn profile(&self, inputs: &[Array]) -> Result<Profile> {
        let buffers = self.buffers(inputs)?;
        Profile::measure(&self.work, || self.gpu.replay_timed(&self.replay, &buffers))
    }

    /// A real buffer for each argument.
    fn buffers(&self, inputs: &[Array]) -> Result<Vec<Buffer>> {
        let pairs =
            self.inputs.iter().zip(inputs).flat_map(|(traced, given)| parts(traced).zip(parts(given)));
        let mut buffers: Vec<Buffer> =
            pairs.filter(|(traced, _)| traced.is_placeholder()).map(|(_, given)| given.clone()).collect();
        for output in &self.arguments[buffers.len()..] {
            buffers.push(self.gpu.scratch(output.bytes())?);
        }
        Ok(buffers)
    }
}

/// Gives every placeholder but the `arguments` a buffer. Returns their size, and the least that it could be.
fn place_activations(gpu: &Gpu, steps: &mut [Step], arguments: &[u64]) -> Result<(u64, u64)> {
    let (mut positions, mut lifetimes) = (HashMap::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        for buffer in
            step.buffers().filter(|buffer| buffer.is_placeholder() && !arguments.contains(&buffer.id()))
        {
            let position = *positions.entry(buffer.id()).or_insert(lifetimes.len());
            lifetimes.extend(
                (position == lifetimes.len())
                    .then_some(Lifetime { bytes: buffer.bytes(), dispatches: index..=index }),
            );
            lifetimes[position].dispatches = *lifetimes[position].dispatches.start()..=index;
        }
    }
    let assignment = memory::assign(&lifetimes);
    let buffers = assignment.buffers.iter().map(|&bytes| gpu.scratch(bytes)).collect::<Result<Vec<_>>>()?;
    let real = positions
        .into_iter()
        .map(|(id, position)| (id, buffers[assignment.places[position]].clone()))
        .collect();
    steps.iter_mut().for_each(|step| step.substitute(&real));
    Ok((buffers.iter().map(Buffer::allocated_bytes).sum(), memory::peak_bytes(&lifetimes)))
}
