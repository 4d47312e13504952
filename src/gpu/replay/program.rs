//! A program's dispatches, with the pipelines and bind groups that all of its runs share.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use super::{
    ahead::FixedChunk,
    chunks::{self, Chunk},
};
use crate::{
    error::Result,
    gpu::{
        memory::buffer::Buffer,
        pipeline::{Pipelines, slot::Tiered},
        queue::{Queue, encode::Bound, step::Step},
    },
    lock::lock,
};

pub(crate) struct Replay {
    stages: Vec<Stage>,
    /// By the id of each placeholder, the position of its real buffer among a run's arguments.
    arguments: HashMap<u64, usize>,
    /// The real buffers that the dispatches bind: weights, other constants and activations.
    pub(super) buffers: Vec<Buffer>,
    pub(super) has_run: AtomicBool,
    current: Mutex<Option<Current>>,
}

struct Stage {
    step: Step,
    pipeline: Tiered,
    /// The dispatch, if it binds no argument.
    fixed: Option<Bound>,
}

/// The chunks for the pipelines that were ready at some time.
struct Current {
    /// For an idle device, and for a busy one.
    chunks: [Arc<[ReadyChunk]>; 2],
    /// [`Pipelines::generation`] when that was last checked, and how many stages had been upgraded by then.
    generation: u64,
    upgraded_stages: usize,
}

pub(super) enum ReadyChunk {
    Fixed(Arc<FixedChunk>),
    /// Stages that each run binds and encodes for itself.
    PerRun(Range<usize>),
}

impl ReadyChunk {
    pub fn dispatch_count(&self) -> usize {
        match self {
            Self::Fixed(chunk) => chunk.dispatches.len(),
            Self::PerRun(stages) => stages.len(),
        }
    }
}

impl Replay {
    /// The only placeholders in `steps` are `arguments`, for which each run gives real buffers.
    pub(super) fn new(
        queue: &Queue,
        pipelines: &Pipelines,
        steps: Vec<Step>,
        arguments: &[Buffer],
    ) -> Result<Self> {
        let mut seen = HashSet::new();
        let buffers = steps.iter().flat_map(|step| &step.buffers);
        let buffers =
            buffers.filter(|buffer| !buffer.is_placeholder() && seen.insert(buffer.id())).cloned().collect();
        let stage = |step: Step| {
            let pipeline = pipelines.get(&step.key)?;
            let is_fixed = !step.buffers.iter().any(Buffer::is_placeholder);
            let fixed =
                is_fixed.then(|| queue.bind(&step, &step.buffers, &pipeline.best(), None)).transpose()?;
            Ok(Stage { step, pipeline, fixed })
        };
        Ok(Self {
            stages: steps.into_iter().map(stage).collect::<Result<_>>()?,
            arguments: arguments.iter().map(Buffer::id).zip(0..).collect(),
            buffers,
            has_run: AtomicBool::new(false),
            current: Mutex::default(),
        })
    }

    /// The position among a run's arguments of the buffer that replaces this one, if one does.
    pub fn argument_position(&self, buffer: &Buffer) -> Option<usize> {
        self.arguments.get(&buffer.id()).copied()
    }

    /// The chunks of a run. They are made anew when a specialized pipeline has arrived, which also discards the
    /// command buffers that were encoded with the generic one.
    pub(super) fn chunks(&self, queue: &Queue, pipelines: &Pipelines) -> Result<Arc<[ReadyChunk]>> {
        let (current, generation) = (&mut *lock(&self.current), pipelines.generation());
        let choose = |chunks: &[_; 2]| Arc::clone(&chunks[usize::from(queue.is_busy())]);
        if let Some(current) = current.as_ref().filter(|current| current.generation == generation) {
            return Ok(choose(&current.chunks));
        }
        let upgraded_stages = self.stages.iter().filter(|stage| stage.pipeline.is_upgraded()).count();
        let chunks = match current.take().filter(|current| current.upgraded_stages == upgraded_stages) {
            Some(current) => current.chunks,
            None => [self.cut(queue, false)?, self.cut(queue, true)?],
        };
        Ok(choose(&current.insert(Current { chunks, generation, upgraded_stages }).chunks))
    }

    fn cut(&self, queue: &Queue, device_is_busy: bool) -> Result<Arc<[ReadyChunk]>> {
        let dispatches =
            Vec::from_iter(self.stages.iter().map(|stage| (stage.fixed.is_some(), stage.step.work)));
        let ready = |Chunk { dispatches, is_fixed }| match is_fixed {
            true => {
                Ok(ReadyChunk::Fixed(FixedChunk::new(&queue.context, self.bind(queue, dispatches, &[])?)))
            }
            false => Ok(ReadyChunk::PerRun(dispatches)),
        };
        chunks::cut(&dispatches, queue.context.caps.work_budget, device_is_busy)
            .into_iter()
            .map(ready)
            .collect()
    }

    /// Every dispatch of a run on `arguments`.
    pub(super) fn bind_all(&self, queue: &Queue, arguments: &[Buffer]) -> Result<Vec<Bound>> {
        self.bind(queue, 0..self.stages.len(), arguments)
    }

    /// The dispatches of some stages, each with the best pipeline that is ready.
    pub(super) fn bind(
        &self,
        queue: &Queue,
        stages: Range<usize>,
        arguments: &[Buffer],
    ) -> Result<Vec<Bound>> {
        let real = |buffer: &Buffer| match self.argument_position(buffer) {
            Some(position) => buffer.moved_to(&arguments[position]),
            None => buffer.clone(),
        };
        let bind = |Stage { step, pipeline, fixed }: &Stage| match fixed {
            Some(fixed) => Ok(Bound { pipeline: pipeline.best(), ..fixed.clone() }),
            None => queue.bind(step, &Vec::from_iter(step.buffers.iter().map(real)), &pipeline.best(), None),
        };
        self.stages[stages].iter().map(bind).collect()
    }
}
