//! One dispatch as data: its kernel, its parameters and its buffers.

use std::{collections::HashMap, sync::Arc};

use crate::gpu::{memory::buffer::Buffer, pipeline::slot::Key, shader::Access};

#[derive(Clone)]
pub(crate) struct Step {
    pub key: Key,
    pub(in crate::gpu) params: Arc<[u8]>,
    pub(in crate::gpu) grid: [u32; 3],
    /// In the order of the kernel's bindings. A texture comes ahead of them, and is not listed.
    pub buffers: Vec<Buffer>,
    /// Multiplications and additions, if the kernel has announced them.
    pub operations: u64,
    /// Those operations, plus a weight for each byte that the dispatch may touch: roughly how long it takes.
    pub(in crate::gpu) work: u64,
}

impl Step {
    pub fn kernel(&self) -> String {
        self.key.variant.to_string()
    }

    pub fn reads(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers_that(Access::reads)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers_that(Access::writes)
    }

    fn buffers_that(&self, test: fn(Access) -> bool) -> impl Iterator<Item = &Buffer> {
        let modes = self.key.variant.bindings().skip(usize::from(self.key.variant.textured));
        self.buffers.iter().zip(modes).filter(move |(_, access)| test(*access)).map(|(buffer, _)| buffer)
    }

    /// Puts the buffers of `real` in place of the placeholders with those ids.
    pub fn substitute(&mut self, real: &HashMap<u64, Buffer>) {
        for buffer in &mut self.buffers {
            if let Some(real) = real.get(&buffer.id()) {
                *buffer = buffer.moved_to(real);
            }
        }
    }
}
