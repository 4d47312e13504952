//! Scales and zero points, as kernels read them.

use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Gpu},
};

/// The size of `Encoding` in `wgsl/common.wgsl`.
pub(super) const ENTRY_BYTES: usize = 8;

/// A table on the device of `(scale, stored zero point)`, whether the host or a kernel made it.
#[derive(Clone)]
pub(crate) struct Encoding {
    pub table: Buffer,
    pub entries: usize,
    /// The axis that the entries run along. `None` when one serves the whole tensor.
    pub axis: Option<usize>,
    /// Whether the host knows every stored zero point to be 0.
    pub symmetric: bool,
}

impl Encoding {
    /// Equal constants share one table, so what is derived from it is found again.
    pub fn constant(gpu: &Gpu, dtype: DType, scales: &[f32], zero_points: &[i32]) -> Result<Self> {
        let entry = |(scale, zero): (&f32, &i32)| [scale.to_bits() as i32, zero - dtype.storage_offset()];
        let entries: Vec<[i32; 2]> = scales.iter().zip(zero_points).map(entry).collect();
        let table = gpu.constant(bytemuck::cast_slice(&entries))?;
        Ok(Self {
            table,
            entries: entries.len(),
            axis: None,
            symmetric: entries.iter().all(|[_, zero]| *zero == 0),
        })
    }

    /// Values of `dtype` stand for themselves.
    pub fn identity(gpu: &Gpu, dtype: DType) -> Result<Self> {
        Self::constant(gpu, dtype, &[1.0], &[0])
    }

    /// Waits for the table, and returns its scales and its zero points as values of `dtype`.
    pub fn read(&self, gpu: &Gpu, dtype: DType) -> Result<(Vec<f32>, Vec<i32>)> {
        let entries = gpu.read::<[i32; 2]>(&self.table, self.entries)?.into_iter();
        Ok(entries.map(|[scale, zero]| (f32::from_bits(scale as u32), zero + dtype.storage_offset())).unzip())
    }
}
