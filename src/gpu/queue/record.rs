//! Work that touches a host application's buffers and textures, or goes into its command encoder.
//!
//! The host orders its own work against ours by the order of its calls, so such work never waits in the batch.
//! It is submitted at once, unless the thread is recording into the host's encoder.

use std::{cell::RefCell, sync::Arc};

use super::{
    Queue,
    encode::{Bound, encode_pass},
    step::Step,
};
use crate::{
    error::{Result, ensure},
    gpu::memory::{
        buffer::Buffer,
        host_encoder::{HostEncoder, SubmitSignal},
    },
};

pub(in crate::gpu) enum Command {
    Dispatches(Vec<Bound>),
    Copy(Box<dyn FnOnce(&mut wgpu::CommandEncoder)>),
}

struct Recorded {
    /// The address of the queue.
    queue: usize,
    encoder: Arc<HostEncoder>,
    commands: Vec<Command>,
}

thread_local! {
    /// This thread's recordings, at most one for each device.
    static RECORDINGS: RefCell<Vec<Recorded>> = const { RefCell::new(Vec::new()) };
}

/// A recording in progress. Dropping it discards what was recorded.
pub(crate) struct Recording<'a> {
    queue: &'a Queue,
    signal: Option<SubmitSignal>,
}

impl Queue {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Calls `work` on this thread's recording, if it has one.
    fn with_recording<T>(&self, work: impl FnOnce(&mut Recorded) -> T) -> Option<T> {
        // A tensor may be used while the thread's locals are being destroyed. The thread is not recording then.
        let find = |all: &RefCell<Vec<Recorded>>| {
            all.borrow_mut().iter_mut().find(|recorded| recorded.queue == self.address()).map(work)
        };
        RECORDINGS.try_with(find).ok().flatten()
    }

    pub fn is_recording(&self) -> bool {
        self.with_recording(|_| ()).is_some()
    }

    pub fn start_recording(&self, encoder: &wgpu::CommandEncoder) -> Result<Recording<'_>> {
        ensure!(!self.is_recording(), "this thread is already recording into an encoder");
        let (encoder, signal) = HostEncoder::new(&self.context, encoder)?;
        let recorded = Recorded { queue: self.address(), encoder, commands: Vec::new() };
        RECORDINGS.with_borrow_mut(|all| all.push(recorded));
        Ok(Recording { queue: self, signal: Some(signal) })
    }

    fn end_recording(&self) -> Option<Recorded> {
        RECORDINGS
            .with_borrow_mut(|all| all.extract_if(.., |recorded| recorded.queue == self.address()).next())
    }

    /// Fails if one of the buffers is filled by a host's encoder that has not been submitted. Work that is
    /// submitted now would see whatever the memory held before.
    pub(in crate::gpu) fn check_written<'a>(
        &self,
        buffers: impl IntoIterator<Item = &'a Buffer>,
    ) -> Result<()> {
        buffers.into_iter().filter_map(Buffer::writer).try_for_each(|encoder| encoder.check_submitted())
    }

    /// Records or submits a command that uses `buffers`, of which it writes `results`.
    pub(in crate::gpu) fn issue<'a>(
        &self,
        command: Command,
        buffers: impl IntoIterator<Item = &'a Buffer>,
        results: impl IntoIterator<Item = &'a Buffer>,
    ) -> Result<()> {
        let Some(encoder) = self.with_recording(|recorded| Arc::clone(&recorded.encoder)) else {
            self.check_written(buffers)?;
            return self.batch()?.isolate(|batch| match command {
                Command::Dispatches(dispatches) => batch.push(dispatches),
                Command::Copy(copy) => batch.submit_with(0, copy).map(drop),
            });
        };
        // The host may submit at any time, so the pool must never hand these buffers out again.
        for buffer in buffers {
            buffer.writer().map_or(Ok(()), |writer| encoder.read_from(writer))?;
            buffer.never_reuse();
        }
        if let Command::Dispatches(dispatches) = &command {
            dispatches.iter().flat_map(|dispatch| &dispatch.params_buffer).for_each(Buffer::never_reuse);
        }
        results.into_iter().for_each(|result| result.set_writer(&encoder));
        self.with_recording(|recorded| recorded.commands.push(command));
        Ok(())
    }

    pub(super) fn issue_dispatch(&self, step: &Step, dispatch: Bound) -> Result<()> {
        self.issue(Command::Dispatches(vec![dispatch]), &step.buffers, step.writes())
    }

    /// Hands one of the pool's buffers to a host application, and submits the work that fills it.
    pub fn lend(&self, buffer: &Buffer) -> Result<wgpu::Buffer> {
        let raw = buffer.binding()?.buffer.clone();
        buffer.make_external();
        self.flush().map(|()| raw)
    }
}

impl Recording<'_> {
    /// Submits the batch, whose results the recorded commands may read, and writes those commands into `encoder`.
    pub fn finish(mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let (recorded, signal) =
            self.queue.end_recording().zip(self.signal.take()).expect("a recording ends once");
        self.queue.flush()?;
        self.queue.context.faults.guarded(format_args!("record work"), || {
            for command in recorded.commands {
                match command {
                    Command::Dispatches(dispatches) => encode_pass(encoder, &dispatches, None),
                    Command::Copy(copy) => copy(encoder),
                }
            }
            recorded.encoder.watch(encoder, signal);
        })
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.queue.end_recording();
    }
}
