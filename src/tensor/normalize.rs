//! Softmax and the norms.

use super::Tensor;
use crate::{
    error::{Result, during, ensure},
    op::{
        Op,
        normalize::{Normalization, Rows, check_affine, check_epsilon},
    },
};

/// The options of [`Tensor::layer_norm`] and [`Tensor::rms_norm`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Norm {
    last_axes: usize,
    epsilon: f32,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
}

impl Norm {
    /// Over the last axis, with epsilon `1e-5` and no weight or bias.
    pub fn new() -> Self {
        Self { last_axes: 1, epsilon: 1e-5, weight: None, bias: None }
    }

    /// Normalizes over the last `count` axes together.
    pub fn last_axes(self, count: usize) -> Self {
        Self { last_axes: count, ..self }
    }

    /// What is added under the square root.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Multiplies the result by a tensor with the shape of the normalized axes.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Then adds a tensor with the shape of the normalized axes.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }
}

impl Default for Norm {
    fn default() -> Self {
        Self::new()
    }
}

/// These keep the input's shape. Floats are computed as `f32` and keep their type; all else gives `f32`.
/// Results repeat bit for bit on one device.
impl Tensor {
    /// `exp(x) / SUM exp(x)` along `axis`, without overflow.
    ///
    /// An element of -infinity is masked: it gives 0. A row that is all masked, or that holds NaN or
    /// +infinity, gives NaN throughout and leaves the other rows alone.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[7.0f32, f32::NEG_INFINITY, 7.0], [3])?;
    /// assert_eq!(x.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.0, 0.5]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.normalize_axis("softmax", Normalization::Softmax, axis, 0.0)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[0.0f32, -200.0], [2])?;
    /// let y = x.log_softmax(0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [0.0, -200.0], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.normalize_axis("log_softmax", Normalization::LogSoftmax, axis, 0.0)
    }

    /// `x / max(sqrt(SUM x^2), epsilon)` along `axis`. PyTorch's epsilon is `1e-12`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.l2_normalize(0, 1e-12)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [0.6, -0.8], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist, or epsilon is negative or not finite.
    pub fn l2_normalize(&self, axis: isize, epsilon: f32) -> Result<Self> {
        self.normalize_axis("l2_normalize", Normalization::L2, axis, epsilon)
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias` over the last axes.
    ///
    /// ```
    /// # use tensor8::{Device, Norm, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[10.0f32, 14.0], [1, 2])?;
    /// let y = x.layer_norm(&Norm::new())?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [-1.0, 1.0], epsilon = 1e-4);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the input has too few axes, if the weight or the bias has another shape than the normalized axes, or
    /// if epsilon is negative or not finite.
    pub fn layer_norm(&self, norm: &Norm) -> Result<Self> {
        self.normalize_last("layer_norm", Normalization::Layer, norm)
    }

    /// `x / sqrt(mean(x^2) + epsilon) * weight + bias`, otherwise as [`layer_norm`](Self::layer_norm).
    ///
    /// ```
    /// # use tensor8::{Device, Norm, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.rms_norm(&Norm::new())?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [0.8485, -1.1314], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn rms_norm(&self, norm: &Norm) -> Result<Self> {
        self.normalize_last("rms_norm", Normalization::Rms, norm)
    }

    fn normalize_axis(
        &self,
        operation: &'static str,
        kind: Normalization,
        axis: isize,
        epsilon: f32,
    ) -> Result<Self> {
        during(operation, || {
            let x = &self.array;
            check_epsilon(epsilon)?;
            let axis = x.shape.axis(axis)?;
            let rows = Rows::along(&x.shape, axis..axis + 1);
            Self::apply(Op::Normalize { kind, rows, epsilon }, &[Some(self)])
        })
    }

    fn normalize_last(&self, operation: &'static str, kind: Normalization, norm: &Norm) -> Result<Self> {
        during(operation, || {
            let x = &self.array;
            let (rank, count) = (x.shape.len(), norm.last_axes);
            ensure!(
                (1..=rank).contains(&count),
                "cannot normalize the last {count} axes of shape {:?}",
                x.shape
            );
            check_epsilon(norm.epsilon)?;
            for (name, tensor) in [("the weight", &norm.weight), ("the bias", &norm.bias)] {
                if let Some(tensor) = tensor {
                    check_affine(name, &self.operand(name, tensor)?.array.shape, &x.shape[rank - count..])?;
                }
            }
            let rows = Rows::along(&x.shape, rank - count..rank);
            Self::apply(
                Op::Normalize { kind, rows, epsilon: norm.epsilon },
                &[Some(self), norm.weight.as_ref(), norm.bias.as_ref()],
            )
        })
    }
}
