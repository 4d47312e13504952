//! Where kernels send their dispatches: to the device, or into the recording of a program.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, hash_map::Entry},
    ops::Deref,
    sync::Arc,
};

use super::{Buffer, Gpu, buffer::Writer, params::Params, pipeline::Key, shader::Variant, texture::Texture};
use crate::error::{Result, bail};

/// A slow GPU does about this many operations in the time that it moves a byte.
const WORK_PER_BYTE: u64 = 8;

/// One run of a kernel.
pub(crate) struct Dispatch<'a, P> {
    pub variant: Variant,
    pub params: P,
    pub inputs: &'a [&'a Buffer],
    pub output: &'a Buffer,
    /// The grid may be rounded up, so a kernel must expect workgroups past this count.
    pub workgroups: usize,
}

/// A [`Dispatch`] that owns its parts.
#[derive(Clone)]
pub(crate) struct Step {
    pub(super) key: Key,
    pub(super) params: Arc<[u8]>,
    pub(super) grid: [u32; 2],
    pub inputs: Vec<Buffer>,
    pub output: Buffer,
    /// Multiplications and additions, where the kernel has said.
    pub operations: u64,
    /// Those, and the bytes that it may touch: roughly how long it takes.
    pub(super) work: u64,
}

impl Step {
    pub fn kernel(&self) -> String {
        self.key.variant.to_string()
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.inputs.iter().chain([&self.output])
    }

    /// Puts the buffers of `real` in place of the placeholders with those ids.
    pub fn substitute(&mut self, real: &HashMap<u64, Buffer>) {
        for buffer in self.inputs.iter_mut().chain([&mut self.output]) {
            if let Some(real) = real.get(&buffer.id()) {
                *buffer = buffer.moved_to(real);
            }
        }
    }

    /// The same, after adding scratch to `real` for each placeholder that it lacks.
    pub fn give_memory(&mut self, gpu: &Gpu, real: &mut HashMap<u64, Buffer>) -> Result<()> {
        for buffer in self.buffers().filter(|buffer| buffer.is_placeholder()) {
            if let Entry::Vacant(entry) = real.entry(buffer.id()) {
                entry.insert(gpu.scratch(buffer.bytes())?);
            }
        }
        self.substitute(real);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Dispatches join the device's batch.
    Now,
    /// They are recorded, and write placeholders. Only what is [`derived`](Stream::derived) from real buffers
    /// is made at once, so that every program finds it.
    Record,
    /// They are all recorded, and the device does nothing.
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

    /// One that has recorded nothing yet.
    pub fn recording(&self) -> Self {
        Self::new(&self.gpu, Mode::Record)
    }

    /// A buffer for a dispatch to fill. Until then it holds junk.
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        self.check_bindable(bytes)?;
        self.allocate_large(bytes)
    }

    /// A small one that no other tensor of a program shares. wgpu puts a barrier before a write to any buffer
    /// that the pass has used, and without one a dispatch runs alongside the one before it.
    pub fn allocate_apart(&self, bytes: u64) -> Result<Buffer> {
        self.check_bindable(bytes)?;
        if self.mode == Mode::DryRun { self.placeholder(bytes) } else { self.lease(bytes, Writer::Dispatch) }
    }

    /// As [`allocate`](Self::allocate), for dispatches that each fill [a window](Buffer::window_at).
    pub fn allocate_large(&self, bytes: u64) -> Result<Buffer> {
        if self.mode == Mode::Now { self.lease(bytes, Writer::Dispatch) } else { self.placeholder(bytes) }
    }

    /// Returns the name of the kernel's variant.
    pub fn dispatch<P: Params>(&self, dispatch: Dispatch<'_, P>) -> Result<Arc<str>> {
        self.faults.check()?;
        if dispatch.workgroups == 0 {
            self.announced.take();
            return Ok(dispatch.variant.to_string().into());
        }
        let step = self.step(dispatch)?;
        if self.mode == Mode::Now {
            return self.enqueue(&step);
        }
        let name = step.kernel().into();
        self.steps.borrow_mut().push(step);
        Ok(name)
    }

    /// Runs a variant that [reads a texture](Variant::reading_texture). No program can hold one.
    pub fn dispatch_on<P: Params>(
        &self,
        texture: &Texture<'_>,
        dispatch: Dispatch<'_, P>,
    ) -> Result<Arc<str>> {
        self.enqueue_on_texture(&self.step(dispatch)?, texture)
    }

    fn step<P: Params>(&self, dispatch: Dispatch<'_, P>) -> Result<Step> {
        let Dispatch { variant, params, inputs, output, workgroups } = dispatch;
        let (operations, mut bytes) = (self.announced.take(), 0);
        for reach in inputs.iter().chain([&output]).map(|buffer| buffer.reach(self.caps.binding_bytes)) {
            self.check_bindable(reach)?;
            bytes += reach;
        }
        let mut fixed = Vec::new();
        params.push_fixed(&mut fixed);
        Ok(Step {
            key: Key { variant, fixed },
            params: params.bytes().into(),
            grid: self.fold(workgroups)?,
            inputs: inputs.iter().copied().cloned().collect(),
            output: output.clone(),
            operations,
            work: operations.saturating_add(WORK_PER_BYTE * bytes),
        })
    }

    /// Says how much arithmetic the next dispatch does, for the profiler and the budget of a submission.
    pub fn announce(&self, operations: u64) {
        self.announced.set(operations);
    }

    /// The dispatches that were recorded since the last call.
    pub fn take_steps(&self) -> Vec<Step> {
        self.steps.take()
    }

    /// A buffer computed from `sources`, such as packed weights. It is made on first use and freed with the
    /// first source. `key` must hold everything else that it depends on.
    pub fn derived(
        &self,
        what: &'static str,
        sources: &[&Buffer],
        mut key: Vec<u64>,
        make: impl FnOnce(&Self) -> Result<Buffer>,
    ) -> Result<Buffer> {
        key.extend(sources.iter().map(|source| source.id()));
        // What a recording computes must not outlive it in the memory of a real buffer.
        match (sources.iter().find(|source| source.is_placeholder()), self.mode) {
            (Some(placeholder), _) => placeholder.derived().get((what, key), || make(self)),
            (None, _) if sources.iter().any(|source| source.is_volatile()) => make(self),
            (None, Mode::DryRun) => sources[0].derived().peek(&(what, key)).map_or_else(|| make(self), Ok),
            (None, _) => sources[0].derived().get((what, key), || make(&self.immediate())),
        }
    }

    /// Spreads a count over two axes, since one may end at 65,535. `workgroup_index` in the shaders undoes it.
    fn fold(&self, workgroups: usize) -> Result<[u32; 2]> {
        let axis = self.caps.workgroups_per_axis as usize;
        let rows = workgroups.div_ceil(axis);
        if rows > axis || workgroups > i32::MAX as usize {
            bail!(Limit, "{workgroups} workgroups are more than one dispatch can hold");
        }
        Ok([workgroups.div_ceil(rows) as u32, rows as u32])
    }
}

impl Deref for Stream {
    type Target = Gpu;

    fn deref(&self) -> &Gpu {
        &self.gpu
    }
}
