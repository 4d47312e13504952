//! Runs a recorded list of dispatches again and again, on pipelines and bind groups that are made once.

use std::{
    collections::HashMap,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use super::{
    Buffer, Gpu, LruCache, Step,
    batch::{Bindings, Pending, create_uniforms, place_params},
    buffer::Span,
    pipeline::Tiers,
    record::Command,
};
use crate::error::Result;

/// The pool hands a loop the same few buffers in turn, so this many bind groups of a step are all it needs.
const GROUPS_KEPT: usize = 4;

pub(crate) struct Replay {
    stages: Vec<Stage>,
    /// The position of each placeholder among the buffers that a run is given.
    arguments: HashMap<u64, usize>,
    has_run: AtomicBool,
    pub groups_made: AtomicU64,
}

struct Stage {
    step: Step,
    tiers: Tiers,
    uniform: Option<Span>,
    /// By the arguments that they bind. Most steps bind none.
    groups: LruCache<Vec<Span>, wgpu::BindGroup>,
}

impl Gpu {
    /// The only placeholders in `steps` are `arguments`, for which each run gives real buffers.
    pub fn prepare_replay(&self, steps: Vec<Step>, arguments: &[Buffer]) -> Result<Replay> {
        let tiers = steps.iter().map(|step| self.pipelines.tiers(&step.key)).collect::<Result<Vec<_>>>()?;
        let slots = tiers.iter().filter(|tiers| !tiers.best().pushed).count();
        let uniforms = (slots > 0).then(|| create_uniforms(&self.faults, slots)).transpose()?;
        let mut blocks = Vec::new();
        let stage = |(step, tiers): (Step, Tiers)| {
            let uniform = uniforms
                .as_ref()
                .filter(|_| !tiers.best().pushed)
                .map(|uniforms| place_params(uniforms, &mut blocks, &step.params));
            Stage { step, tiers, uniform, groups: LruCache::new(GROUPS_KEPT) }
        };
        let stages = steps.into_iter().zip(tiers).map(stage).collect();
        if let Some(uniforms) = &uniforms {
            self.faults.guarded(format_args!("upload parameters"), || {
                self.queue.write_buffer(uniforms, 0, &blocks)
            })?;
        }
        let arguments = arguments.iter().map(Buffer::id).zip(0..).collect();
        Ok(Replay { stages, arguments, has_run: AtomicBool::new(false), groups_made: AtomicU64::new(0) })
    }

    /// Queues one run. The queue orders it whole, so runs of several threads can share their scratch.
    /// The first `given` arguments are its inputs.
    pub fn replay(&self, replay: &Replay, arguments: &[Buffer], given: usize) -> Result<()> {
        // A caller that never waits would otherwise never start the compiler.
        if replay.has_run.swap(true, Ordering::Relaxed) {
            self.pipelines.start_background();
        }
        let pending = self.pending(replay, arguments)?;
        let buffers = || replay.stages.iter().flat_map(|stage| stage.step.buffers()).chain(arguments);
        if buffers().any(Buffer::is_volatile) || self.is_recording() {
            return self.issue(Command::Dispatches(pending), buffers(), &arguments[given..]);
        }
        self.append(pending)
    }

    /// Runs once and waits, for when each dispatch began and ended by the device's clock.
    pub fn replay_timed(&self, replay: &Replay, arguments: &[Buffer]) -> Result<Vec<Range<Duration>>> {
        self.time_apart(self.pending(replay, arguments)?, 1)
    }

    fn pending(&self, replay: &Replay, arguments: &[Buffer]) -> Result<Vec<Pending>> {
        self.faults.check()?;
        let span = |buffer: &Buffer| match replay.arguments.get(&buffer.id()) {
            Some(&index) => buffer.moved_to(&arguments[index]).span(),
            None => buffer.span(),
        };
        let pending = |Stage { step, tiers, uniform, groups }: &Stage| {
            let pipeline = tiers.best();
            let key =
                step.buffers().filter(|buffer| buffer.is_placeholder()).map(span).collect::<Result<_>>()?;
            let group = groups.get(key, || {
                replay.groups_made.fetch_add(1, Ordering::Relaxed);
                let spans = step.buffers().map(span).collect::<Result<Vec<_>>>()?;
                self.faults.guarded(format_args!("bind {}", pipeline.name), || {
                    self.bind(&pipeline, None, spans.iter().chain(uniform))
                })
            })?;
            Ok(Pending::new(step, pipeline, Bindings::Grouped(group)))
        };
        replay.stages.iter().map(pending).collect()
    }
}
