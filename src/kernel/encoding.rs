//! Scales and zero points, as kernels read them.

use std::sync::Arc;

use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Gpu},
    op::quant::Granularity,
};

/// The size of `Encoding` in `wgsl/common.wgsl`.
pub(super) const ENTRY_BYTES: usize = 8;

/// A table on the device of `(scale, stored zero point)`, whether the host or a kernel made it.
#[derive(Clone)]
pub(crate) struct Encoding {
    pub table: Buffer,
    pub entries: usize,
    pub granularity: Granularity,
    /// Whether the host knows every stored zero point to be 0.
    pub symmetric: bool,
    /// The table's contents, if the host made it.
    pub constants: Option<Arc<[[i32; 2]]>>,
}

impl Encoding {
    /// Equal constants share one buffer, so the caches that are keyed by that buffer find their entries again.
    pub fn constant(gpu: &Gpu, dtype: DType, scales: &[f32], zero_points: &[i32]) -> Result<Self> {
        let entry = |(scale, zero): (&f32, &i32)| [scale.to_bits() as i32, zero - dtype.storage_offset()];
        let entries: Arc<[[i32; 2]]> = scales.iter().zip(zero_points).map(entry).collect();
        let computed = Self::computed(
            gpu.queue.constant(bytemuck::cast_slice(&entries))?,
            entries.len(),
            entries.iter().all(|[_, zero]| *zero == 0),
        );
        Ok(Self { constants: Some(entries), ..computed })
    }

    pub fn computed(table: Buffer, entries: usize, symmetric: bool) -> Self {
        Self { table, entries, granularity: Granularity::default(), symmetric, constants: None }
    }

    /// The encoding with scale 1 and zero point 0.
    pub fn identity(gpu: &Gpu, dtype: DType) -> Result<Self> {
        Self::constant(gpu, dtype, &[1.0], &[0])
    }

    /// Whether the host knows both encodings to be equal. Those that the GPU computes are equal only to themselves.
    pub fn equals(&self, other: &Self) -> bool {
        let same_values = self.table.id() == other.table.id()
            || (self.constants.is_some() && self.constants == other.constants);
        same_values && self.granularity == other.granularity
    }

    /// The scale, and the zero point as a value of `dtype`, if they are constants for the whole tensor.
    pub fn scalar(&self, dtype: DType) -> Option<(f32, i32)> {
        match self.constants.as_deref() {
            Some(&[entry]) if self.granularity.axis.is_none() => Some(decode(entry, dtype)),
            _ => None,
        }
    }

    /// The scales, and the zero points as values of `dtype`. Waits for them unless they are constants.
    pub fn read(&self, gpu: &Gpu, dtype: DType) -> Result<(Vec<f32>, Vec<i32>)> {
        let entries = self
            .constants
            .as_ref()
            .map_or_else(|| gpu.read(&self.table, self.entries), |entries| Ok(entries.to_vec()))?;
        Ok(entries.into_iter().map(|entry| decode(entry, dtype)).unzip())
    }
}

fn decode([scale, zero]: [i32; 2], dtype: DType) -> (f32, i32) {
    (f32::from_bits(scale as u32), zero + dtype.storage_offset())
}
