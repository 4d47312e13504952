//! The inputs of a check, and its outcome. `examples/web/checks` runs the same checks in a browser.
//!
//! The host holds all values as `f32`, in which the integers here are exact.

use tensor8::{DType, Device, Result, Tensor, f16};

use super::compare::difference;

/// Integers from `-limit` to `limit`, the same on every run.
pub fn noise(count: usize, limit: i32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| rng.i32(-limit..=limit) as f32).collect()
}

/// Converts on the host, so that a check runs no kernel but its own.
pub fn upload(device: &Device, values: &[f32], shape: &[usize], dtype: DType) -> Result<Tensor> {
    let values = values.iter().copied();
    match dtype {
        DType::I8 => Tensor::from_slice(device, &Vec::from_iter(values.map(|value| value as i8)), shape),
        DType::I32 => Tensor::from_slice(device, &Vec::from_iter(values.map(|value| value as i32)), shape),
        DType::F16 => Tensor::from_slice(device, &Vec::from_iter(values.map(f16::from_f32)), shape),
        _ => Tensor::from_slice(device, &Vec::from_iter(values), shape),
    }
}

/// Noise on the host and on the device.
pub fn random(device: &Device, shape: &[usize], dtype: DType, limit: i32) -> Result<(Vec<f32>, Tensor)> {
    let values = noise(shape.iter().product(), limit);
    let tensor = upload(device, &values, shape, dtype)?;
    Ok((values, tensor))
}

/// Rounds a value in units of the output's scale to an `i8`, as `docs/quantization.md` defines it.
pub fn to_byte(value: f32, zero_point: i8) -> f32 {
    let rounded = if value.is_nan() { 0.0 } else { value.round_ties_even() };
    (rounded + f32::from(zero_point)).clamp(-128.0, 127.0)
}

/// A result on the GPU, and what the CPU says that it should hold.
pub struct Outcome {
    found: Tensor,
    expected: Vec<f32>,
    tolerance: f32,
}

impl Outcome {
    pub fn exact(found: Tensor, expected: impl IntoIterator<Item = f32>) -> Result<Self> {
        Self::within(0.0, found, expected)
    }

    pub fn within(tolerance: f32, found: Tensor, expected: impl IntoIterator<Item = f32>) -> Result<Self> {
        Ok(Self { found, expected: Vec::from_iter(expected), tolerance })
    }

    /// The variant of the kernel that wrote the result.
    pub fn kernel(&self) -> &str {
        self.found.kernel().unwrap_or_default()
    }

    /// Reads the result, and says what is wrong with it.
    pub async fn fault(&self) -> Result<Option<String>> {
        let found: Vec<f32> = match self.found.dtype() {
            DType::I8 => self.found.read::<i8>()?.await?.into_iter().map(f32::from).collect(),
            DType::I32 => self.found.read::<i32>()?.await?.into_iter().map(|value| value as f32).collect(),
            DType::F16 => self.found.read::<f16>()?.await?.into_iter().map(f32::from).collect(),
            _ => self.found.read()?.await?,
        };
        Ok(difference(&found, &self.expected, self.tolerance))
    }
}
