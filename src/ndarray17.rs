//! Copies between tensors and the arrays of ndarray 0.17. Needs the feature `ndarray`.
//!
//! ```
//! use tensor8::{Device, ndarray17::{from_array, to_array}};
//!
//! let device = Device::new()?;
//! let array = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
//! let sums: ndarray::Array1<f32> = to_array(&from_array(&device, &array.t())?.sum(1)?)?;
//! assert_eq!(sums, ndarray::array![4.0, 6.0]);
//! # Ok::<(), tensor8::Error>(())
//! ```

use ndarray::{Array, ArrayRef, Dimension};

use crate::{
    Device, Element, Tensor,
    error::{Result, bail, during},
};

/// Uploads an array or a view, with any strides.
///
/// # Errors
/// If it is too large for a tensor.
pub fn from_array<T: Element, D: Dimension>(device: &Device, array: &ArrayRef<T, D>) -> Result<Tensor> {
    during("from_array", || match array.as_slice() {
        Some(values) => Tensor::from_slice(device, values, array.shape()),
        None => {
            // A broadcast view may stand for more than memory holds.
            device.check_room(array.shape(), T::DTYPE)?;
            Tensor::from_slice(device, &array.iter().copied().collect::<Vec<T>>(), array.shape())
        }
    })
}

/// Waits for the values, as [`Tensor::to_vec`] does.
///
/// # Errors
/// If `T` is not the tensor's type, or `D` has another number of axes.
pub fn to_array<T: Element, D: Dimension>(tensor: &Tensor) -> Result<Array<T, D>> {
    during("to_array", || {
        let array = Array::from_shape_vec(tensor.shape(), tensor.to_vec()?);
        array.and_then(Array::into_dimensionality).or_else(|_| {
            bail!(InvalidArgument, "{tensor:?} does not fit an array of {} axes", D::NDIM.unwrap_or_default())
        })
    })
}
