//! Tells whether a host application has submitted the command encoder that fills some of our buffers.
//!
//! wgpu has no query for that, but an encoder can be asked to map a buffer when it is submitted. So each recording
//! leaves such a request for a marker buffer that no command uses. After the submission, the next poll maps the
//! marker without waiting for the GPU. If the encoder is dropped instead, so is the request's callback.

use std::{
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    error::{Result, bail},
    gpu::device::Context,
    lock::lock,
};

/// What one recording knows of the host's encoder.
pub(in crate::gpu) struct HostEncoder {
    /// Equal for two recordings into the same encoder.
    identity: u64,
    marker: wgpu::Buffer,
    fate: Arc<OnceLock<Fate>>,
    /// Recordings whose results this one read before their encoder was submitted. Emptied once they have been checked.
    inputs_from: Mutex<Vec<Arc<Self>>>,
    context: Arc<Context>,
}

#[derive(Clone, Copy)]
enum Fate {
    /// With a number that grows from one submission to the next.
    Submitted(u64),
    Dropped,
}

impl Fate {
    fn submitted_now() -> Self {
        static SUBMISSIONS: AtomicU64 = AtomicU64::new(0);
        Self::Submitted(SUBMISSIONS.fetch_add(1, Ordering::Relaxed))
    }
}

/// Goes into the encoder with the recorded commands. If it is dropped before a submission, they will never run.
pub(in crate::gpu) struct SubmitSignal(Arc<OnceLock<Fate>>);

impl Drop for SubmitSignal {
    fn drop(&mut self) {
        self.0.get_or_init(|| Fate::Dropped);
    }
}

impl HostEncoder {
    pub fn new(context: &Arc<Context>, encoder: &wgpu::CommandEncoder) -> Result<(Arc<Self>, SubmitSignal)> {
        let host = Self {
            identity: BuildHasherDefault::<DefaultHasher>::default().hash_one(encoder),
            marker: context.faults.create_buffer(wgpu::MAP_ALIGNMENT, wgpu::BufferUsages::MAP_READ, false)?,
            fate: Arc::default(),
            inputs_from: Mutex::default(),
            context: Arc::clone(context),
        };
        let signal = SubmitSignal(Arc::clone(&host.fate));
        Ok((Arc::new(host), signal))
    }

    /// Call once the recorded commands are in `encoder`.
    pub fn watch(&self, encoder: &wgpu::CommandEncoder, signal: SubmitSignal) {
        encoder.map_buffer_on_submit(&self.marker, wgpu::MapMode::Read, .., move |mapped| {
            if mapped.is_ok() {
                signal.0.get_or_init(Fate::submitted_now);
            }
            drop(signal);
        });
    }

    /// Fails unless the recorded commands are in the device's queue, behind all that they depend on.
    pub fn check_submitted(&self) -> Result<()> {
        if self.submission()?.is_none() {
            bail!(
                InvalidArgument,
                "the tensor comes from `wgpu30::record`, and has no values until the encoder is submitted; \
                 until then use it only within a recording"
            );
        }
        Ok(())
    }

    /// Notes that this recording reads a result of `writer`.
    pub fn read_from(self: &Arc<Self>, writer: &Arc<Self>) -> Result<()> {
        if !Arc::ptr_eq(self, writer) && writer.submission()?.is_none() {
            let inputs_from = &mut *lock(&self.inputs_from);
            if !inputs_from.iter().any(|known| Arc::ptr_eq(known, writer)) {
                inputs_from.push(Arc::clone(writer));
            }
        }
        Ok(())
    }

    /// The number of the encoder's submission, or `None` if that is still to come.
    fn submission(&self) -> Result<Option<u64>> {
        if self.fate.get().is_none() {
            self.context.poll()?;
            // Another thread's poll may have mapped the marker, and not yet run the callback.
            if self.marker.get_mapped_range(..).is_err() && self.fate.get().is_none() {
                return Ok(None);
            }
        }
        let writers = lock(&self.inputs_from).clone();
        let earlier = writers.iter().map(|writer| writer.submission()).collect::<Result<Vec<_>>>()?;
        let Fate::Submitted(own) = *self.fate.get_or_init(Fate::submitted_now) else {
            self.context.faults.check()?;
            bail!(
                InvalidArgument,
                "the tensor comes from `wgpu30::record`, and has no values: the recording failed, or its encoder \
                 was dropped without being submitted"
            );
        };
        let ran_first = |(writer, number): (&Arc<Self>, Option<u64>)| {
            writer.identity == self.identity || number.is_some_and(|number| number < own)
        };
        if !writers.iter().zip(earlier).all(ran_first) {
            bail!(
                InvalidArgument,
                "the tensor comes from `wgpu30::record`, and its encoder was submitted before the one that \
                 computes its inputs"
            );
        }
        lock(&self.inputs_from).clear();
        Ok(Some(own))
    }
}
