//! Runs a recorded list of dispatches again and again, at little cost to the caller.
//!
//! Encoding a dispatch takes the host about as long as a small kernel takes the GPU. So a run submits command
//! buffers that were encoded during the run before it, and encodes only the dispatches that bind its own inputs
//! and outputs.

mod ahead;
mod benchmark;
mod chunks;
pub(super) mod program;

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use chunks::Position;
use program::{ReadyChunk, Replay};

use super::{
    memory::buffer::Buffer,
    pipeline::Pipelines,
    queue::{Queue, batch::Batch, encode::Bound, record::Command, step::Step},
};
use crate::{error::Result, platform::workers::Workers};

/// Encoding a run takes about 1.5 times as long as a run of small kernels, so two threads barely keep up.
const ENCODER_THREADS: usize = 4;

pub(crate) struct Replayer {
    encoders: Workers,
    #[cfg(feature = "__internals")]
    submitted_ahead: std::sync::atomic::AtomicU64,
    queue: Arc<Queue>,
    pipelines: Arc<Pipelines>,
}

impl Replayer {
    pub(super) fn new(queue: &Arc<Queue>, pipelines: &Arc<Pipelines>) -> Self {
        Self {
            encoders: Workers::new("encoder", ENCODER_THREADS),
            #[cfg(feature = "__internals")]
            submitted_ahead: 0.into(),
            queue: Arc::clone(queue),
            pipelines: Arc::clone(pipelines),
        }
    }

    /// The only placeholders in `steps` are `arguments`, for which each run gives real buffers.
    pub fn prepare(&self, steps: Vec<Step>, arguments: &[Buffer]) -> Result<Replay> {
        Replay::new(&self.queue, &self.pipelines, steps, arguments)
    }

    /// Queues one run, whose first `input_count` arguments are its inputs and whose others are its outputs.
    /// No other work comes between its dispatches, so the runs of several threads can share their activations.
    pub fn run(&self, replay: &Replay, arguments: &[Buffer], input_count: usize) -> Result<()> {
        let queue = &*self.queue;
        queue.context.faults.check()?;
        let buffers = || arguments.iter().chain(&replay.buffers);
        if queue.is_recording() {
            let dispatches = Command::Dispatches(replay.bind_all(queue, arguments)?);
            queue.issue(dispatches, buffers(), &arguments[input_count..])?;
        } else {
            let chunks = replay.chunks(queue, &self.pipelines)?;
            let bind = |chunk: &ReadyChunk| match chunk {
                ReadyChunk::Fixed(_) => Ok(Vec::new()),
                ReadyChunk::PerRun(stages) => replay.bind(queue, stages.clone(), arguments),
            };
            let per_run = chunks.iter().map(bind).collect::<Result<Vec<_>>>()?;
            // A program that runs only once needs no thread.
            let encode_ahead = replay.has_run.load(Ordering::Relaxed);
            let submit = |batch: &mut Batch| self.submit(batch, &chunks, per_run, encode_ahead);
            if buffers().any(Buffer::is_external) {
                queue.check_written(buffers())?;
                queue.batch()?.isolate(submit)?;
            } else {
                submit(&mut *queue.batch()?)?;
            }
        }
        // A caller that never waits would otherwise never start the compiler.
        if replay.has_run.swap(true, Ordering::Relaxed) {
            self.pipelines.start_background();
        }
        Ok(())
    }

    /// `per_run` has the dispatches of each chunk that is not fixed.
    fn submit(
        &self,
        batch: &mut Batch,
        chunks: &[ReadyChunk],
        per_run: Vec<Vec<Bound>>,
        encode_ahead: bool,
    ) -> Result<()> {
        #[cfg(feature = "__internals")]
        let encode_ahead = encode_ahead && !self.queue.context.hooks.no_encoding_ahead;
        if batch.is_timed() {
            // Timestamps go around a pass as it is encoded, and each pair adds time. So the run is one pass.
            return batch.push(chunks.iter().zip(per_run).flat_map(|(chunk, own)| match chunk {
                ReadyChunk::Fixed(chunk) => chunk.dispatches.clone(),
                ReadyChunk::PerRun(_) => own,
            }));
        }
        let total = chunks.iter().map(ReadyChunk::dispatch_count).sum();
        let mut position = Position { submitted: 0, queued: 0, total };
        // The chunks to encode again. Waking a thread takes time, so that waits until they are submitted.
        let mut used = Vec::new();
        for (chunk, own) in chunks.iter().zip(per_run) {
            match chunk {
                ReadyChunk::PerRun(_) => batch.push(own)?,
                ReadyChunk::Fixed(chunk) => match chunk.take_encoded() {
                    Some(encoded) => {
                        #[cfg(feature = "__internals")]
                        self.submitted_ahead.fetch_add(1, Ordering::Relaxed);
                        batch.push_encoded(encoded)?;
                    }
                    None => batch.push(chunk.dispatches.iter().cloned())?,
                },
            }
            if let ReadyChunk::Fixed(chunk) = chunk {
                used.extend(encode_ahead.then_some(chunk));
            }
            position.queued += chunk.dispatch_count();
            if position.should_submit(batch.unencoded_count()) {
                batch.submit()?;
                position.submitted = position.queued;
                used.drain(..).for_each(|chunk| chunk.encode_ahead(&self.encoders));
            }
        }
        used.into_iter().for_each(|chunk| chunk.encode_ahead(&self.encoders));
        Ok(())
    }

    /// Runs once and waits. Returns when each dispatch began and ended, by the device's clock.
    pub fn run_timed(&self, replay: &Replay, arguments: &[Buffer]) -> Result<Vec<Range<Duration>>> {
        self.queue.check_written(arguments.iter().chain(&replay.buffers))?;
        self.queue.time_passes(replay.bind_all(&self.queue, arguments)?, 1)
    }

    /// The best time of each list of dispatches on real buffers, or `None` for one that does not compile.
    pub fn benchmark(&self, candidates: &[Vec<Step>]) -> Result<Vec<Option<Duration>>> {
        benchmark::best_times(&self.queue, &self.pipelines, candidates)
    }

    /// Waits until every command buffer that runs have asked for is encoded. Returns how many such have been submitted.
    #[cfg(feature = "__internals")]
    pub fn wait_for_encoders(&self) -> u64 {
        self.encoders.wait();
        self.submitted_ahead.load(Ordering::Relaxed)
    }
}
