//! From a planned graph to a list of dispatches that is ready to replay.

mod activations;
mod joins;
mod lower;
pub(crate) mod profile;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use activations::Activations;
use lower::{Lowered, Work, lower};
use profile::Profile;

use crate::{
    error::Result,
    gpu::{Buffer, Gpu, Mode, Replay, Step, Stream},
    kernel::array::Array,
    plan::{
        graph::{Graph, Source},
        schedule::{When, schedule},
    },
};

pub(crate) struct Executable {
    replay: Replay,
    /// These hold placeholders for the buffers that differ from run to run.
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// Those placeholders: first those of the inputs, and then those that a run allocates for its outputs.
    arguments: Vec<Buffer>,
    /// What each dispatch of a run does.
    pub work: Vec<Work>,
    pub memory: ProgramMemory,
    pub activations: Activations,
    /// Whether a run reads a host application's buffer besides its inputs.
    pub reads_external: bool,
    /// The last field, so that the device outlives the bind groups.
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

fn placeholders(arrays: &[Array]) -> impl Iterator<Item = &Buffer> {
    arrays.iter().flat_map(Array::buffers).filter(|buffer| buffer.is_placeholder())
}

impl Executable {
    /// `make_inputs` gives new placeholders each time. Activations may use the `shared` buffers.
    pub fn build(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        constants: &[Arc<Array>],
        shared: &[Buffer],
        make_inputs: impl Fn() -> Result<Vec<Array>>,
    ) -> Result<Self> {
        gpu.pipelines
            .self_tests
            .with_fallback(|| Self::try_build(gpu, graph, constants, shared, &make_inputs))
    }

    fn try_build(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        constants: &[Arc<Array>],
        shared: &[Buffer],
        make_inputs: impl Fn() -> Result<Vec<Array>>,
    ) -> Result<Self> {
        // Packing weights would compile its pipelines one by one, so a dry run first finds them all.
        let dry_run = lower(&Stream::new(gpu, Mode::DryRun), graph, constants, &make_inputs()?)?;
        gpu.pipelines.precompile(dry_run.steps.iter().map(|step| &step.key));

        let inputs = make_inputs()?;
        let stream = Stream::new(gpu, Mode::Record);
        let Lowered { steps, work, outputs } = lower(&stream, graph, constants, &inputs)?;
        let mut arguments: Vec<Buffer> = placeholders(&inputs).cloned().collect();
        let (input_count, mut ids) = (arguments.len(), HashSet::from_iter(arguments.iter().map(Buffer::id)));
        arguments.extend(placeholders(&outputs).filter(|buffer| ids.insert(buffer.id())).cloned());

        let (input_buffers, output_buffers) = arguments.split_at(input_count);
        let external = steps.iter().flat_map(Step::reads).filter(|buffer| buffer.is_external());
        let states = Vec::from_iter(graph.nodes.iter().filter_map(|node| match node.source {
            Source::State(index) => Some(constants[index].buffer.id()),
            _ => None,
        }));
        // A state counts as an output: it differs from run to run, and what is written to it is wanted.
        let when = schedule(
            &Vec::from_iter(steps.iter().map(activations::accesses)),
            &Vec::from_iter(input_buffers.iter().chain(external).map(Buffer::id)),
            &Vec::from_iter(output_buffers.iter().map(Buffer::id).chain(states.iter().copied())),
        );
        let (mut real, mut repeated) = (HashMap::new(), Vec::new());
        for ((mut step, work), when) in steps.into_iter().zip(work).zip(when) {
            match when {
                When::Never => {}
                When::Once => {
                    // This covers its inputs too, since no dispatch writes an empty tensor.
                    stream.give_memory(&mut step, &mut real)?;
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
            .flat_map(|step| &step.buffers)
            .filter(|buffer| !buffer.is_placeholder() && !states.contains(&buffer.id()))
            .map(|buffer| (buffer.id(), buffer.bytes()))
            .collect();
        let placed = activations::place(gpu, &mut steps, &ids, shared)?;
        let memory = ProgramMemory {
            activations: placed.buffers.iter().map(Buffer::allocated_bytes).sum(),
            peak_live: placed.peak_live_bytes,
            constants: constants.values().sum(),
            outputs: output_buffers.iter().map(Buffer::bytes).sum(),
        };
        Ok(Self {
            gpu: Arc::clone(gpu),
            replay: gpu.replayer.prepare(steps, &arguments)?,
            inputs,
            outputs,
            arguments,
            work,
            memory,
            activations: placed,
            reads_external: graph.nodes.iter().any(|node| matches!(node.source, Source::External(_))),
        })
    }

    /// The inputs must have the layouts that were traced.
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let buffers = self.buffers(inputs)?;
        self.gpu.replayer.run(&self.replay, &buffers, placeholders(&self.inputs).count())?;
        let real = |buffer: &mut Buffer| {
            if let Some(position) = self.replay.argument_position(buffer) {
                *buffer = buffers[position].clone();
            }
        };
        let mut outputs = self.outputs.clone();
        for output in &mut outputs {
            real(&mut output.buffer);
            output.encoding.iter_mut().for_each(|encoding| real(&mut encoding.table));
        }
        Ok(outputs)
    }

    /// `undo` is called after each of the runs.
    pub fn profile(&self, inputs: &[Array], mut undo: impl FnMut() -> Result<()>) -> Result<Profile> {
        let buffers = self.buffers(inputs)?;
        Profile::measure(&self.work, || {
            let laps = self.gpu.replayer.run_timed(&self.replay, &buffers);
            undo().and(laps)
        })
    }

    /// A real buffer for each argument.
    fn buffers(&self, inputs: &[Array]) -> Result<Vec<Buffer>> {
        let pairs =
            self.inputs.iter().zip(inputs).flat_map(|(traced, given)| traced.buffers().zip(given.buffers()));
        let mut buffers: Vec<Buffer> =
            pairs.filter(|(traced, _)| traced.is_placeholder()).map(|(_, given)| given.clone()).collect();
        for output in &self.arguments[buffers.len()..] {
            buffers.push(self.gpu.queue.allocate(output.bytes())?);
        }
        Ok(buffers)
    }
}
