//! Where kernels send their dispatches: to the device, or into the recording of a program.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, hash_map::Entry},
    ops::Deref,
    sync::Arc,
};

use super::{
    handle::Gpu,
    memory::buffer::Buffer,
    pipeline::slot::Key,
    queue::{step::Step, texture::Texture},
    shader::{Variant, params::Params},
};
use crate::{
    error::{Result, bail},
    op::custom::Module,
};

/// A slow GPU does about this many operations in the time that it moves a byte.
const WORK_PER_BYTE: u64 = 8;

/// One run of a kernel. Its bindings are `inputs` and then `outputs`.
pub(crate) struct Dispatch<'a, P> {
    pub variant: Variant,
    pub params: P,
    pub inputs: &'a [&'a Buffer],
    /// The buffers that the kernel writes, or updates in place.
    pub outputs: &'a [&'a Buffer],
    /// The grid may be rounded up, so a kernel must expect workgroups past this count.
    pub workgroups: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Dispatches join the device's batch.
    Now,
    /// Dispatches are recorded, and write placeholders. Only what is [`derived`](Stream::derived) from real
    /// buffers is computed at once, so that every program finds it.
    Record,
    /// All dispatches are recorded, and the device does nothing.
    DryRun,
}

pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    mode: Mode,
    steps: RefCell<Vec<Step>>,
    announced: Cell<u64>,
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>, mode: Mode) -> Self {
        Self { gpu: Arc::clone(gpu), mode, steps: RefCell::default(), announced: Cell::new(0) }
    }

    /// A stream to the same device that records nothing.
    pub fn immediate(&self) -> Self {
        Self::new(&self.gpu, Mode::Now)
    }

    /// A new stream to the same device that records.
    pub fn recording(&self) -> Self {
        Self::new(&self.gpu, Mode::Record)
    }

    /// Whether the dispatches are a program's, which computes only once what is derived from its constants.
    pub fn is_recording(&self) -> bool {
        self.mode != Mode::Now
    }

    /// A buffer for a dispatch to fill. Until then its contents are undefined.
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        self.caps.check_bindable(bytes)?;
        self.allocate_large(bytes)
    }

    /// As [`allocate`](Self::allocate), but the buffer may be larger than a binding. Dispatches then each fill
    /// [a window](Buffer::window_at) of it.
    pub fn allocate_large(&self, bytes: u64) -> Result<Buffer> {
        if self.mode == Mode::Now { self.queue.allocate(bytes) } else { self.memory.placeholder(bytes) }
    }

    /// A read-only buffer with these contents, shared by all who ask for the same.
    pub fn constant(&self, bytes: &[u8]) -> Result<Buffer> {
        self.queue.constant(bytes)
    }

    /// Returns the name of the kernel's variant.
    pub fn dispatch<P: Params>(&self, dispatch: Dispatch<'_, P>) -> Result<Arc<str>> {
        self.context.faults.check()?;
        if dispatch.workgroups == 0 {
            self.announced.take();
            return Ok(dispatch.variant.to_string().into());
        }
        self.issue(self.step(dispatch)?)
    }

    /// As [`dispatch`](Self::dispatch), for a user's own module.
    pub fn dispatch_custom(
        &self,
        module: &Arc<Module>,
        buffers: Vec<Buffer>,
        grid: [u32; 3],
    ) -> Result<Arc<str>> {
        self.context.faults.check()?;
        if grid.iter().any(|&count| count > self.caps.workgroups_per_axis) {
            bail!(
                Limit,
                "a grid of {grid:?} workgroups exceeds the {} that an axis can hold",
                self.caps.workgroups_per_axis
            );
        }
        let (key, work) = (Key::custom(module), WORK_PER_BYTE * self.bound_bytes(&buffers)?);
        self.issue(Step { key, params: Arc::default(), grid, buffers, operations: 0, work })
    }

    fn bound_bytes(&self, buffers: &[Buffer]) -> Result<u64> {
        let reaches = buffers.iter().map(|buffer| buffer.reach(self.caps.binding_bytes));
        reaches.map(|reach| self.caps.check_bindable(reach).map(|()| reach)).sum()
    }

    fn issue(&self, step: Step) -> Result<Arc<str>> {
        if self.mode == Mode::Now {
            return self.enqueue(&step);
        }
        let name = step.kernel().into();
        self.steps.borrow_mut().push(step);
        Ok(name)
    }

    /// Runs a variant that [reads a texture](Variant::reading_texture). This is never recorded into a program.
    pub fn dispatch_on<P: Params>(
        &self,
        texture: &Texture<'_>,
        dispatch: Dispatch<'_, P>,
    ) -> Result<Arc<str>> {
        let step = self.step(dispatch)?;
        let pipeline = self.pipelines.get(&step.key)?.best();
        self.queue.enqueue_on_texture(&step, &pipeline, texture)?;
        Ok(Arc::clone(&pipeline.name))
    }

    fn step<P: Params>(&self, dispatch: Dispatch<'_, P>) -> Result<Step> {
        let Dispatch { variant, params, inputs, outputs, workgroups } = dispatch;
        let buffers: Vec<Buffer> = inputs.iter().chain(outputs).copied().cloned().collect();
        let (operations, bytes) = (self.announced.take(), self.bound_bytes(&buffers)?);
        let mut fixed = Vec::with_capacity(32);
        params.push_fixed(&mut fixed);
        let step = Step {
            key: Key { variant, fixed },
            params: params.bytes().into(),
            grid: self.grid(workgroups)?,
            buffers,
            operations,
            work: operations.saturating_add(WORK_PER_BYTE * bytes),
        };
        debug_assert_eq!(step.writes().count(), outputs.len(), "the access modes of {}", step.kernel());
        Ok(step)
    }

    /// Says how much arithmetic the next dispatch does, for the profiler and the budget of a submission.
    pub fn announce(&self, operations: u64) {
        self.announced.set(operations);
    }

    /// The dispatches that were recorded since the last call.
    pub fn take_steps(&self) -> Vec<Step> {
        self.steps.take()
    }

    /// Gives each placeholder of `step` its buffer from `real`. One that has none there gets a new one.
    pub fn give_memory(&self, step: &mut Step, real: &mut HashMap<u64, Buffer>) -> Result<()> {
        for buffer in step.buffers.iter().filter(|buffer| buffer.is_placeholder()) {
            if let Entry::Vacant(entry) = real.entry(buffer.id()) {
                entry.insert(self.queue.allocate(buffer.bytes())?);
            }
        }
        step.substitute(real);
        Ok(())
    }

    /// A buffer that is computed from `sources`, such as packed weights. It is made on first use, and cached with
    /// the first source. `key` must hold everything else that it depends on.
    pub fn derived(
        &self,
        what: &'static str,
        sources: &[&Buffer],
        mut key: Vec<u64>,
        make: impl FnOnce(&Self) -> Result<Buffer>,
    ) -> Result<Buffer> {
        key.extend(sources.iter().map(|source| source.id()));
        let key = &(what, key);
        match (sources.iter().find(|source| source.is_placeholder()), self.mode) {
            // The result is a placeholder too, and must not outlive its trace in the cache of a real buffer.
            (Some(placeholder), _) => placeholder.derived().get_or_insert(key, || make(self), Buffer::bytes),
            (None, _) if sources.iter().any(|source| source.is_external()) => make(self),
            (None, Mode::DryRun) => sources[0].derived().get(key).map_or_else(|| make(self), Ok),
            (None, _) => sources[0].derived().get_or_insert(key, || make(&self.immediate()), Buffer::bytes),
        }
    }

    /// Spreads a count over two axes, since one may end at 65,535. `workgroup_index` in the shaders undoes it.
    fn grid(&self, workgroups: usize) -> Result<[u32; 3]> {
        /// As in `wgsl/common.wgsl`.
        const GRID_WIDTH: usize = 256;
        let axis = self.caps.workgroups_per_axis as usize;
        let width = if workgroups <= axis { workgroups } else { GRID_WIDTH };
        let rows = workgroups.div_ceil(width);
        if rows > axis || workgroups > i32::MAX as usize {
            bail!(Limit, "{workgroups} workgroups are more than one dispatch can hold");
        }
        Ok([width as u32, rows as u32, 1])
    }
}

impl Deref for Stream {
    type Target = Gpu;

    fn deref(&self) -> &Gpu {
        &self.gpu
    }
}
