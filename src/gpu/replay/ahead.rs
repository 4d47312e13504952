//! A chunk of dispatches that a background thread encodes ahead of the run that will submit it. A wgpu command
//! buffer can be submitted only once, so every run needs a new one.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use crate::{
    gpu::{
        device::Context,
        queue::encode::{Bound, Encoded},
    },
    lock::lock,
    platform::workers::Workers,
};

pub(super) struct FixedChunk {
    pub dispatches: Vec<Bound>,
    encoded: Mutex<Option<Encoded>>,
    /// Set from the request for a command buffer until a run takes it, so that there is at most one.
    requested: AtomicBool,
    context: Arc<Context>,
}

impl FixedChunk {
    pub fn new(context: &Arc<Context>, dispatches: Vec<Bound>) -> Arc<Self> {
        let context = Arc::clone(context);
        Arc::new(Self { dispatches, encoded: Mutex::default(), requested: AtomicBool::new(false), context })
    }

    /// The command buffer, if one is ready. A run never waits for one, but encodes the chunk itself.
    pub fn take_encoded(&self) -> Option<Encoded> {
        lock(&self.encoded).take().inspect(|_| self.requested.store(false, Ordering::SeqCst))
    }

    pub fn encode_ahead(self: &Arc<Self>, workers: &Workers) {
        if self.requested.swap(true, Ordering::SeqCst) {
            return;
        }
        let chunk = Arc::downgrade(self);
        workers.add([move || {
            let Some(chunk) = chunk.upgrade() else { return };
            match Encoded::new(&chunk.context, &chunk.dispatches) {
                Ok(encoded) => *lock(&chunk.encoded) = Some(encoded),
                // The next run meets the same error, and reports it.
                Err(_) => chunk.requested.store(false, Ordering::SeqCst),
            }
        }]);
    }
}
