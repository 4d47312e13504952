//! Tensors on the host. Every element type fits an `f64` exactly.

use fastrand::Rng;
use tensor8::{DType, Device, Pool1d, Pool2d, Pool3d, Quant, Tensor, f16};

use super::tensor;
use crate::reference::positions;

#[derive(Clone, Debug)]
pub struct HostQuant {
    pub dtype: DType,
    pub axis: Option<usize>,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
}

impl HostQuant {
    pub fn one(dtype: DType, scale: f32, zero_point: i32) -> Self {
        Self { dtype, axis: None, scales: vec![scale], zero_points: vec![zero_point] }
    }

    /// `count` scales within a factor of two of `scale`, with zero points anywhere in the type.
    pub fn random(rng: &mut Rng, dtype: DType, axis: Option<usize>, count: usize, scale: f32) -> Self {
        let (low, high) = bounds(dtype);
        let scales = (0..count).map(|_| scale * (1.0 + rng.f32())).collect();
        Self { dtype, axis, scales, zero_points: (0..count).map(|_| rng.i32(low..=high)).collect() }
    }

    /// The scale and zero point at a position.
    pub fn at(&self, position: &[usize]) -> (f32, i32) {
        let index = self.axis.map_or(0, |axis| position[axis]);
        (self.scales[index], self.zero_points[index])
    }

    pub fn constants(&self) -> Quant {
        match (self.axis, self.dtype) {
            (Some(axis), _) => Quant::per_axis(self.dtype, axis as isize, &self.scales, &self.zero_points),
            (None, DType::I8) => Quant::i8(self.scales[0], self.zero_points[0] as i8),
            (None, DType::U8) => Quant::u8(self.scales[0], self.zero_points[0] as u8),
            (None, _) => Quant::i32(self.scales[0], self.zero_points[0]),
        }
    }

    /// The same as tensors, whose values the crate cannot see from the host.
    pub fn tensors(&self, device: &Device) -> Quant {
        let scales = tensor(device, &self.scales, [self.scales.len()]);
        let zero_points = self.zero_points.iter().copied().map(f64::from).collect();
        let zero_points = Host::new(self.dtype, &[self.scales.len()], zero_points).upload(device);
        match self.axis {
            Some(axis) => Quant::from_tensors_per_axis(axis as isize, &scales, &zero_points),
            None => Quant::from_tensors(&scales, &zero_points),
        }
    }

    /// Adds the zero point to a rounded value, and clamps it to the type.
    pub fn saturate(&self, rounded: f64, zero_point: i32) -> f64 {
        let (low, high) = match self.dtype {
            DType::I32 => (i32::MIN, i32::MAX),
            byte => bounds(byte),
        };
        (rounded + f64::from(zero_point)).clamp(low.into(), high.into())
    }
}

/// The range of random values: all of a byte's, and a part of an `i32`'s.
fn bounds(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::I8 => (-128, 127),
        DType::U8 => (0, 255),
        DType::Bool => (0, 1),
        _ => (-100_000, 100_000),
    }
}

#[derive(Clone)]
pub struct Host {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
    pub quant: Option<HostQuant>,
}

impl Host {
    pub fn new(dtype: DType, shape: &[usize], values: Vec<f64>) -> Self {
        Self { dtype, shape: shape.to_vec(), values, quant: None }
    }

    /// Integers over their whole range, or floats from -2 to 2.
    pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let (low, high) = bounds(dtype);
        let value = |_| match dtype {
            DType::F32 => f64::from(rng.f32() * 4.0 - 2.0),
            DType::F16 => f16::from_f32(rng.f32() * 4.0 - 2.0).to_f64(),
            _ => f64::from(rng.i32(low..=high)),
        };
        Self::new(dtype, shape, (0..shape.iter().product()).map(value).collect())
    }

    /// Gives integers a random quantization, along `axis` or for the whole tensor.
    pub fn quantized(mut self, rng: &mut Rng, axis: Option<usize>) -> Self {
        if !self.is_float() && self.dtype != DType::Bool {
            self.quant =
                Some(HostQuant::random(rng, self.dtype, axis, axis.map_or(1, |axis| self.shape[axis]), 0.01));
        }
        self
    }

    pub fn is_float(&self) -> bool {
        matches!(self.dtype, DType::F32 | DType::F16)
    }

    pub fn quant_or_identity(&self) -> HostQuant {
        self.quant.clone().unwrap_or(HostQuant::one(self.dtype, 1.0, 0))
    }

    /// The values less their zero points.
    pub fn centered(&self) -> Vec<f64> {
        let quant = self.quant_or_identity();
        positions(&self.shape)
            .zip(&self.values)
            .map(|(at, value)| value - f64::from(quant.at(&at).1))
            .collect()
    }

    /// The reals that the values stand for.
    pub fn reals(&self) -> Vec<f64> {
        let quant = self.quant_or_identity();
        positions(&self.shape)
            .zip(self.centered())
            .map(|(at, value)| value * f64::from(quant.at(&at).0))
            .collect()
    }

    pub fn upload(&self, device: &Device) -> Tensor {
        fn convert<T>(values: &[f64], convert: fn(f64) -> T) -> Vec<T> {
            values.iter().copied().map(convert).collect()
        }
        let (values, shape) = (&self.values, &self.shape);
        let plain = match self.dtype {
            DType::F32 => tensor(device, &convert(values, |value| value as f32), shape),
            DType::F16 => tensor(device, &convert(values, f16::from_f64), shape),
            DType::I8 => tensor(device, &convert(values, |value| value as i8), shape),
            DType::U8 => tensor(device, &convert(values, |value| value as u8), shape),
            DType::Bool => tensor(device, &convert(values, |value| value != 0.0), shape),
            _ => tensor(device, &convert(values, |value| value as i32), shape),
        };
        self.quant.as_ref().map_or(plain.clone(), |quant| plain.with_quant(quant.constants()).unwrap())
    }

    /// Uploads into the layout that convolutions leave behind, where the type and the rank allow.
    pub fn upload_channels_last(&self, device: &Device) -> Tensor {
        let plain = Self { quant: None, ..self.clone() }.upload(device);
        let moved = match self.shape.len() {
            _ if matches!(self.dtype, DType::I32 | DType::Bool) || self.values.is_empty() => Ok(plain),
            3 => plain.max_pool1d(&Pool1d::new(1)),
            4 => plain.max_pool2d(&Pool2d::new(1)),
            5 => plain.max_pool3d(&Pool3d::new(1)),
            _ => Ok(plain),
        };
        let moved = moved.unwrap();
        self.quant.as_ref().map_or(moved.clone(), |quant| moved.with_quant(quant.constants()).unwrap())
    }

    /// Uploads into either layout.
    pub fn upload_either(&self, device: &Device, rng: &mut Rng) -> Tensor {
        if rng.bool() { self.upload(device) } else { self.upload_channels_last(device) }
    }

    /// The stored values of a tensor.
    pub fn read(tensor: &Tensor) -> Vec<f64> {
        Self::start_reading(tensor)()
    }

    /// Calling the result waits for the values.
    pub fn start_reading(tensor: &Tensor) -> Box<dyn FnOnce() -> Vec<f64>> {
        fn widen<T: tensor8::Element + Into<f64>>(tensor: &Tensor) -> Box<dyn FnOnce() -> Vec<f64>> {
            let readback = tensor.read::<T>().unwrap();
            Box::new(|| readback.wait().unwrap().into_iter().map(Into::into).collect())
        }
        match tensor.dtype() {
            DType::F32 => widen::<f32>(tensor),
            DType::F16 => widen::<f16>(tensor),
            DType::I8 => widen::<i8>(tensor),
            DType::U8 => widen::<u8>(tensor),
            DType::Bool => widen::<bool>(tensor),
            _ => widen::<i32>(tensor),
        }
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {:?} quantized along {:?}",
            self.dtype,
            self.shape,
            self.quant.as_ref().map(|quant| quant.axis)
        )
    }
}
