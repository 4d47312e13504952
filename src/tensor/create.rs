//! Tensors that are made from their shape alone.

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, during},
    shape::Shape,
};

impl Tensor {
    /// A tensor of zeros, which is filled on the device.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// assert_eq!(Tensor::zeros(&device, DType::U8, [2, 2])?.to_vec::<u8>()?, [0; 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is too large for the device.
    pub fn zeros(device: &Device, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        during("zeros", || {
            Self::from_bytes(device, &[0; 4][..dtype.size_in_bytes()], &[], dtype)?.broadcast_to(shape)
        })
    }

    /// The `i32` values from 0 up to `count`, without it.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// assert_eq!(Tensor::arange(&device, 3)?.mul(0.5)?.to_vec::<f32>()?, [0.0, 0.5, 1.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If that many are too large for the device.
    pub fn arange(device: &Device, count: usize) -> Result<Self> {
        const ROW: usize = 4096;
        let listed = |count: usize, step: usize, shape: &[usize]| {
            Self::from_slice(device, &Vec::from_iter((0..count).map(|index| (index * step) as i32)), shape)
        };
        during("arange", || {
            device.check_room(&Shape::new([count])?, DType::I32)?;
            if count <= ROW {
                return listed(count, 1, &[count]);
            }
            // The device adds a column to a row, so the host never holds a long list.
            let rows = count.div_ceil(ROW);
            let table = listed(rows, ROW, &[rows, 1])?.add(&listed(ROW, 1, &[ROW])?)?;
            table.reshape([rows * ROW])?.slice(0, ..count as isize)
        })
    }
}
