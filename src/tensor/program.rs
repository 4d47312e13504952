//! A function over tensors that is traced once and run many times.

use std::{fmt, marker::PhantomData, sync::Arc};

use super::{Tensor, device::Device, length::Usage, spec::Spec, trace::Tape};
use crate::{
    error::{Error, Result, bail, during, ensure},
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
    pub(crate) executable: Arc<Executable>,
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

    /// Queues one run, and returns its outputs without waiting for them.
    ///
    /// # Errors
    /// If the inputs are not of the kinds that were traced, or if a [`State`](crate::State) has no room.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<O> {
        let outputs = during("Program::run", || {
            let inputs = self.admit(inputs)?;
            Usage::apply(&self.device.gpu, &self.states, || self.executable.run(&inputs))
        })?;
        Ok(O::from_tensors(outputs.into_iter().map(|array| Tensor::new(&self.device, array)).collect()))
    }

    /// Runs five times with a timestamp around each dispatch, waits, and returns the run of median time. A
    /// [`State`](crate::State) keeps its length.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the adapter has no timestamps or is already being timed.
    pub fn profile<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Profile> {
        during("Program::profile", || {
            let (gpu, inputs) = (&self.device.gpu, self.admit(inputs)?);
            let lengths = Usage::reserve(gpu, &self.states)?;
            let undo = || {
                self.states
                    .iter()
                    .zip(&lengths)
                    .try_for_each(|(usage, queued)| usage.length.set(gpu, **queued))
            };
            self.executable.profile(&inputs, undo)
        })
    }

    /// The kinds of the inputs.
    pub fn inputs(&self) -> &[Spec] {
        &self.specs
    }

    /// The dispatches in one run.
    pub fn dispatch_count(&self) -> usize {
        self.executable.work.len()
    }

    /// The device memory that the program uses.
    pub fn memory(&self) -> ProgramMemory {
        self.executable.memory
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
            executable: Arc::clone(&self.executable),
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
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProgramBuilder {
    options: plan::Options,
}

impl ProgramBuilder {
    /// Whether operations share dispatches, as they do by default. Without that, a profile shows each alone.
    pub fn fuse(self, fuse: bool) -> Self {
        Self { options: plan::Options { unfused: !fuse, ..self.options } }
    }

    /// Also allows fusion that rounds floats differently, as an importer may.
    #[cfg(feature = "onnx")]
    pub(crate) fn reassociate(self) -> Self {
        Self { options: plan::Options { reassociate: true, ..self.options } }
    }

    /// As [`Program::trace`].
    pub fn trace<O: ProgramOutputs, E: From<Error>>(
        &self,
        inputs: &[Spec],
        function: impl FnOnce(&[Tensor]) -> Result<O, E>,
    ) -> Result<Program<O>, E> {
        let tape = Tape::new();
        let traced = during("Program::trace", || {
            let Some(first) = inputs.first() else {
                bail!(InvalidArgument, "a program needs at least one input")
            };
            let input = |(index, spec): (usize, &Spec)| {
                first.device.check_same(&format!("inputs 0 and {index}"), &spec.device)?;
                let array = spec.placeholder()?;
                Ok(Tensor { traced: Some(tape.input(index, &array)?), ..Tensor::new(&spec.device, array) })
            };
            inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()
        })?;

        let outputs = tape.while_active(|| function(&traced));
        let recording = during("Program::trace", || {
            tape.finish(outputs.iter().flat_map(O::tensors).map(Tensor::as_operand))
        });
        let (outputs, recording, device) = (outputs?, recording?, &inputs[0].device);
        let executable = during("Program::trace", || {
            outputs
                .tensors()
                .iter()
                .try_for_each(|output| device.check_same("the inputs and an output", &output.device))?;
            let graph = plan::optimize(recording.graph, self.options);
            Executable::build(&device.gpu, &graph, &recording.constants, || {
                inputs.iter().map(Spec::placeholder).collect()
            })
        })?;
        Ok(Program {
            device: device.clone(),
            specs: inputs.into(),
            states: recording.states.into(),
            executable: Arc::new(executable),
            outputs: PhantomData,
        })
    }
}
