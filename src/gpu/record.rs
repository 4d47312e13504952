//! Work that touches a host application's buffers and textures, or goes into its command encoder.
//!
//! The host orders its own work against ours by the order of its calls, so such work never waits in the batch.
//! It is submitted at once, unless the thread is recording.

use std::thread;

use super::{
    Buffer, Gpu,
    batch::{Bindings, Pending, create_uniforms},
    lock,
};
use crate::error::{Result, ensure};

pub(super) enum Command {
    Dispatches(Vec<Pending>),
    Copy(Box<dyn FnOnce(&mut wgpu::CommandEncoder) + Send>),
}

/// Ends the thread's recording however its work ends.
pub(crate) struct Recording<'a>(&'a Gpu);

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        lock(&self.0.batch).recordings.remove(&thread::current().id());
    }
}

impl Gpu {
    pub(super) fn is_recording(&self) -> bool {
        lock(&self.batch).recordings.contains_key(&thread::current().id())
    }

    /// Records or submits a command that uses `buffers`, of which it gives `results` their values.
    pub(super) fn issue<'a>(
        &self,
        command: Command,
        buffers: impl IntoIterator<Item = &'a Buffer>,
        results: impl IntoIterator<Item = &'a Buffer>,
    ) -> Result<()> {
        let batch = &mut lock(&self.batch);
        if let Some(commands) = batch.recordings.get_mut(&thread::current().id()) {
            // Nothing tells us when the host submits, so the pool can never reuse these. wgpu frees them.
            buffers.into_iter().for_each(Buffer::retire);
            results.into_iter().for_each(Buffer::make_volatile);
            commands.push(command);
            return Ok(());
        }
        match command {
            Command::Dispatches(dispatches) => self.submit_apart(batch, dispatches, |_| {}),
            Command::Copy(copy) => self.submit_apart(batch, Vec::new(), copy),
        }
        .map(drop)
    }

    pub fn start_recording(&self) -> Result<Recording<'_>> {
        ensure!(!self.is_recording(), "this thread is already recording into an encoder");
        lock(&self.batch).recordings.insert(thread::current().id(), Vec::new());
        Ok(Recording(self))
    }
}

impl Recording<'_> {
    /// Submits the batch, whose results the commands may read, and writes them into `encoder`.
    pub fn finish(self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let gpu = self.0;
        let commands = lock(&gpu.batch).recordings.remove(&thread::current().id()).unwrap_or_default();
        let loose = |dispatch: &&Pending| !matches!(dispatch.bindings, Bindings::Grouped(_));
        let slots = |command: &Command| match command {
            Command::Dispatches(all) => all.iter().filter(loose).filter(|one| !one.pipeline.pushed).count(),
            Command::Copy(_) => 0,
        };
        let slots: usize = commands.iter().map(slots).sum();
        let uniforms = (slots > 0).then(|| create_uniforms(&gpu.faults, slots)).transpose()?;
        gpu.faults.guarded(format_args!("record work"), || {
            let mut blocks = Vec::new();
            for command in commands {
                match command {
                    Command::Dispatches(all) => {
                        gpu.encode(encoder, &all, None, uniforms.as_ref(), &mut blocks)
                    }
                    Command::Copy(copy) => copy(encoder),
                }
            }
            uniforms.iter().for_each(|uniforms| gpu.queue.write_buffer(uniforms, 0, &blocks));
        })?;
        gpu.flush()
    }
}
