//! A function over tensors that is traced once and run many times.

use std::{
    fmt,
    marker::PhantomData,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use super::{Tensor, device::Device, length::Usage, spec::Spec, trace::Tape};
use crate::{
    error::{Error, Result, bail, during, ensure},
    gpu::Buffer,
    kernel::array::Array,
    plan,
    runtime::{Executable, ProgramMemory, profile::Profile},
};

/// A traced function: fused, planned and ready to replay.
///
/// Tracing calls the function once, on tensors that hold no data. Their methods record themselves; methods on
/// other tensors, such as weights, run at once and give the program its constants. A tensor over
/// [a host's buffer](crate::wgpu30::from_buffer) is no constant: each run reads it anew. Integer results are the
/// same bytes as those of calling the function directly.
///
/// A run reuses the program's buffers and bind groups, and allocates only its outputs, which stay the caller's.
/// Clones share the program, and any number of threads may run it.
///
/// ```
/// use tensor8::{Conv2d, Device, Program, Quant, Tensor};
///
/// let device = Device::new()?;
/// let weights = Tensor::from_slice(&device, &[0.5f32, -0.5], [2, 1, 1, 1])?.quantize_per_channel()?;
/// let image = Tensor::from_slice(&device, &[3.0f32; 16], [1, 1, 4, 4])?;
///
/// let net = Program::trace([image.spec()], |[x]| {
///     x.quantize(Quant::i8(0.25, 0))?.conv2d(&weights, &Conv2d::new())?.relu()?.quantize(Quant::u8(0.5, 0))
/// })?;
/// assert_eq!(net.dispatch_count(), 2);
/// assert_eq!(net.run([&image])?.to_vec::<u8>()?, [[3; 16], [0; 16]].concat());
/// # Ok::<(), tensor8::Error>(())
/// ```
pub struct Program<O = Tensor> {
    device: Device,
    specs: Arc<[Spec]>,
    states: Arc<[Usage]>,
    /// The messages for the flags in each of the executable's last outputs, which come from a model within the trace.
    checks: Arc<[Vec<String>]>,
    pub(crate) executable: Arc<Executable>,
    /// The same with fewer dispatches, which is faster while the states are short.
    for_short_states: Option<Arc<Executable>>,
    outputs: PhantomData<fn() -> O>,
}

/// What a traced function may return: a [`Tensor`], or an array or a `Vec` of them.
pub trait ProgramOutputs: sealed::Sealed {}

mod sealed {
    use super::Tensor;

    pub trait Sealed {
        fn tensors(&self) -> &[Tensor];

        /// There are as many as [`tensors`](Self::tensors) gave.
        fn from_tensors(tensors: Vec<Tensor>) -> Self;
    }

    impl Sealed for Tensor {
        fn tensors(&self) -> &[Tensor] {
            std::slice::from_ref(self)
        }

        fn from_tensors(mut tensors: Vec<Tensor>) -> Self {
            tensors.remove(0)
        }
    }

    impl<const N: usize> Sealed for [Tensor; N] {
        fn tensors(&self) -> &[Tensor] {
            self
        }

        fn from_tensors(tensors: Vec<Tensor>) -> Self {
            std::array::from_fn(|index| tensors[index].clone())
        }
    }

    impl Sealed for Vec<Tensor> {
        fn tensors(&self) -> &[Tensor] {
            self
        }

        fn from_tensors(tensors: Vec<Tensor>) -> Self {
            tensors
        }
    }
}

impl ProgramOutputs for Tensor {}
impl<const N: usize> ProgramOutputs for [Tensor; N] {}
impl ProgramOutputs for Vec<Tensor> {}

impl Program {
    /// Options for tracing, and a way to trace a function with any number of inputs and its own error type.
    pub fn builder() -> ProgramBuilder {
        ProgramBuilder::default()
    }
}

impl<O: ProgramOutputs> Program<O> {
    /// Traces `function` for inputs of these kinds, packs its weights, and compiles what its first run needs.
    ///
    /// # Errors
    /// If the function fails, as it does if it reads a traced tensor; if there are no inputs; or if tensors of
    /// two devices or of two traces meet.
    pub fn trace<const N: usize>(
        inputs: [Spec; N],
        function: impl FnOnce([Tensor; N]) -> Result<O>,
    ) -> Result<Self> {
        Program::builder()
            .trace(&inputs, |inputs| function(std::array::from_fn(|index| inputs[index].clone())))
    }

    /// Queues one run, and returns its outputs without waiting for them. It waits only if an ONNX model within the
    /// program has checks to pass, such as that its `int64` arithmetic stayed within 32 bits.
    ///
    /// # Errors
    /// If the inputs are not of the kinds that were traced, or if a [`State`](crate::State) has no room.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<O> {
        let outputs = during("Program::run", || {
            let (inputs, executable) = (self.admit(inputs)?, self.next_executable());
            let arrays = Usage::apply(&self.device.gpu, &self.states, || executable.run(&inputs))?;
            let mut outputs =
                Vec::from_iter(arrays.into_iter().map(|array| Tensor::new(&self.device, array)));
            for (flags, messages) in outputs.drain(outputs.len() - self.checks.len()..).zip(&*self.checks) {
                if let Some(position) = flags.to_vec::<i32>()?.iter().position(|&flag| flag > 0) {
                    bail!(Limit, "{}", messages[position]);
                }
            }
            Ok(outputs)
        })?;
        Ok(O::from_tensors(outputs))
    }

    /// Runs five times with a timestamp around each dispatch, waits, and returns the run of median time. A
    /// [`State`](crate::State) keeps its length.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the adapter has no timestamps or is already being timed.
    pub fn profile<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Profile> {
        during("Program::profile", || {
            let (gpu, inputs, executable) = (&self.device.gpu, self.admit(inputs)?, self.next_executable());
            let lengths = Usage::reserve(gpu, &self.states)?;
            let undo = || {
                self.states
                    .iter()
                    .zip(&lengths)
                    .try_for_each(|(usage, queued)| usage.length.set(gpu, **queued))
            };
            executable.profile(&inputs, undo)
        })
    }

    /// The kinds of the inputs.
    pub fn inputs(&self) -> &[Spec] {
        &self.specs
    }

    /// The dispatches in the next run. Attention over a [`State`](crate::State) takes one more once that is long.
    pub fn dispatch_count(&self) -> usize {
        self.next_executable().work.len()
    }

    /// The device memory that the program uses.
    pub fn memory(&self) -> ProgramMemory {
        let memory = self.executable.memory;
        let unshared = self.for_short_states.as_ref().map_or(0, |short| short.activations.new_bytes);
        ProgramMemory { activations: memory.activations + unshared, ..memory }
    }

    /// The bytes of those buffers for activations that it did not get from [other programs](ProgramBuilder::sharing).
    #[cfg(feature = "onnx")]
    pub(crate) fn own_activation_bytes(&self) -> u64 {
        self.executable.activations.new_bytes
    }

    fn next_executable(&self) -> &Executable {
        let are_short = || self.states.iter().all(|usage| usage.length.is_short());
        self.for_short_states.as_ref().filter(|_| are_short()).unwrap_or(&self.executable)
    }

    fn admit<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Array>> {
        let inputs: Vec<&Tensor> = inputs.into_iter().collect();
        ensure!(
            inputs.len() == self.specs.len(),
            "the program takes {} input(s), not {}",
            self.specs.len(),
            inputs.len()
        );
        // The result would become a constant of the outer program, and miss later changes to the buffer.
        let reads_live =
            |tape| self.executable.reads_external || inputs.iter().any(|x| x.as_operand().is_live_in(&tape));
        ensure!(
            !Tape::active().is_some_and(reads_live),
            "this run reads a host application's buffer while another program is being traced; call the program's \
             function there instead"
        );
        ensure!(
            self.states.is_empty() || Tape::active().is_none(),
            "this run uses a state while another program is being traced; call the program's function there instead"
        );
        self.specs.iter().zip(inputs).enumerate().map(|(index, (spec, x))| spec.admit(index, x)).collect()
    }
}

impl<O> Clone for Program<O> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            specs: Arc::clone(&self.specs),
            states: Arc::clone(&self.states),
            checks: Arc::clone(&self.checks),
            executable: Arc::clone(&self.executable),
            for_short_states: self.for_short_states.clone(),
            outputs: PhantomData,
        }
    }
}

impl<O> fmt::Debug for Program<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Executable { work, memory, .. } = &*self.executable;
        f.debug_struct("Program")
            .field("inputs", &self.specs)
            .field("dispatches", &work.len())
            .field("memory", memory)
            .finish()
    }
}

/// Options for tracing a [`Program`].
#[derive(Clone, Default)]
#[must_use]
pub struct ProgramBuilder {
    options: plan::Options,
    /// Other programs' buffers for activations.
    shared: Vec<Buffer>,
}

// The builder only holds its buffers, so a panic cannot leave it half changed.
impl UnwindSafe for ProgramBuilder {}
impl RefUnwindSafe for ProgramBuilder {}

impl fmt::Debug for ProgramBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgramBuilder").field("options", &self.options).finish()
    }
}

impl ProgramBuilder {
    /// Whether operations share dispatches, as they do by default. Without that, a profile shows each alone.
    pub fn fuse(self, fuse: bool) -> Self {
        Self { options: plan::Options { unfused: !fuse, ..self.options }, ..self }
    }

    /// Also allows fusion that rounds floats differently, as an importer may.
    #[cfg(feature = "onnx")]
    pub(crate) fn reassociate(self) -> Self {
        Self { options: plan::Options { reassociate: true, ..self.options }, ..self }
    }

    /// Lets the program keep its activations in the buffers of `others`. A run reaches the queue in one piece, so runs never meet there.
    #[cfg(feature = "onnx")]
    pub(crate) fn sharing<'a, O: 'a>(self, others: impl Iterator<Item = &'a Program<O>>) -> Self {
        let shared = others.flat_map(|other| other.executable.activations.buffers.iter().cloned()).collect();
        Self { shared, ..self }
    }

    /// As [`Program::trace`].
    pub fn trace<O: ProgramOutputs, E: From<Error>>(
        &self,
        inputs: &[Spec],
        function: impl FnOnce(&[Tensor]) -> Result<O, E>,
    ) -> Result<Program<O>, E> {
        let tape = Tape::new();
        let traced = during("Program::trace", || traced_inputs(&tape, inputs))?;

        let outputs = tape.while_active(|| function(&traced));
        let recording = during("Program::trace", || {
            tape.finish(outputs.iter().flat_map(O::tensors).map(Tensor::as_operand))
        });
        let (outputs, recording, device) = (outputs?, recording?, &inputs[0].device);
        let (executable, for_short_states) = during("Program::trace", || {
            outputs
                .tensors()
                .iter()
                .try_for_each(|output| device.check_same("the inputs and an output", &output.device))?;
            let graph = plan::optimize(recording.graph, self.options);
            let build = |graph: &_, shared: &[Buffer]| {
                let make_inputs = || inputs.iter().map(Spec::placeholder).collect();
                Executable::build(&device.gpu, graph, &recording.constants, shared, make_inputs).map(Arc::new)
            };
            let executable = build(&graph, &self.shared)?;
            let short =
                plan::for_short_caches(&graph).map(|graph| build(&graph, &executable.activations.buffers));
            Ok((executable, short.transpose()?))
        })?;
        Ok(Program {
            device: device.clone(),
            specs: inputs.into(),
            states: recording.states.into(),
            checks: recording.checks.into_iter().map(|(_, messages)| messages).collect(),
            executable,
            for_short_states,
            outputs: PhantomData,
        })
    }
}

fn traced_inputs(tape: &Arc<Tape>, inputs: &[Spec]) -> Result<Vec<Tensor>> {
    let Some(first) = inputs.first() else { bail!(InvalidArgument, "a program needs at least one input") };
    let input = |(index, spec): (usize, &Spec)| {
        first.device.check_same(&format!("inputs 0 and {index}"), &spec.device)?;
        let array = spec.placeholder()?;
        Ok(Tensor { traced: Some(tape.input(index, &array)?), ..Tensor::new(&spec.device, array) })
    };
    inputs.iter().enumerate().map(input).collect()
}

/// Tensors without data, in a trace that never becomes a program. Operations on them give only shapes and errors.
#[cfg(feature = "onnx")]
pub(crate) fn stand_ins(inputs: &[Spec]) -> Result<Vec<Tensor>> {
    traced_inputs(&Tape::new(), inputs)
}
