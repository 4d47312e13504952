//! What flows along a model's edges: a tensor, or a few numbers that the host knows.

use std::sync::{Arc, OnceLock};

use super::port::ElementType;
use super::waiting::Waiting;
use crate::{
    DType, Device, Quant, Tensor,
    error::{Result, bail, ensure},
    f16,
    platform::time::block_on,
    shape::Shape,
};

/// Constants up to this size stay on the host: shapes, axes, scales and biases.
pub(super) const HOST_ELEMENTS: usize = 4096;
/// The most elements in a value that the host holds.
pub(super) const MOST_HOST_ELEMENTS: usize = 1 << 22;

#[derive(Clone)]
pub(super) struct Value {
    pub ty: ElementType,
    data: Data,
    /// The quantization whose scale or zero point this is, if a node has just computed that.
    pub part_of: Option<Arc<Quant>>,
    /// For an `f16` that a square led to, its `f32` values before rounding. See [`Self::precise`].
    unrounded: Option<Tensor>,
    /// No element on the device is further from zero than this.
    limit: f64,
}

#[derive(Clone)]
enum Data {
    Host(Arc<Host>),
    /// The tensor may be quantized whatever `ty` is. If `ty` is a float, the value is the reals that the tensor
    /// encodes, so `DequantizeLinear` costs nothing and the next layer finds integers. If `ty` is an integer, the value
    /// is the stored integers, and the quantization is kept for a `DequantizeLinear` with the same parameters.
    Device(Tensor),
}

struct Host {
    shape: Vec<usize>,
    /// Exact for every type but an `i64` beyond 2^53, which can only serve as a bound or be selected.
    numbers: Vec<f64>,
    device: Device,
    uploaded: OnceLock<Tensor>,
}

impl Value {
    /// Casts the tensor to `ty` if need be.
    pub fn new(ty: ElementType, tensor: Tensor) -> Result<Self> {
        let as_is = tensor.dtype() == ty.dtype() || (ty == ElementType::F32 && tensor.quant().is_some());
        Ok(Self::of(ty, Data::Device(if as_is { tensor } else { tensor.cast(ty.dtype())? })))
    }

    fn of(ty: ElementType, data: Data) -> Self {
        Self { ty, data, part_of: None, unrounded: None, limit: f64::INFINITY }
    }

    /// As [`new`](Self::new), but an `f16` that was computed as `f32` keeps those values for [`Self::precise`].
    pub fn unrounded(ty: ElementType, tensor: Tensor) -> Result<Self> {
        let unrounded = (ty == ElementType::F16 && tensor.dtype() == DType::F32).then(|| tensor.clone());
        Ok(Self { unrounded, ..Self::new(ty, tensor)? })
    }

    /// Whether the value stands for one in a trace.
    pub fn is_traced(&self) -> bool {
        matches!(&self.data, Data::Device(tensor) if tensor.real_array().is_err())
    }

    pub fn is_unrounded(&self) -> bool {
        self.unrounded.is_some()
    }

    /// As [`tensor`](Self::tensor), but without the rounding to `f16` if the value has kept its `f32`. The square of
    /// an `f16` over 256 is infinite, so the statistics of a spelled-out norm stay `f32`, as they do in ONNX Runtime.
    pub fn precise(&self) -> Result<Tensor> {
        self.unrounded.clone().map_or_else(|| self.tensor(), Ok)
    }

    /// As [`precise`](Self::precise), but every `f16` becomes `f32`. Operators of several steps compute on this.
    pub fn widened(&self) -> Result<Tensor> {
        let x = self.precise()?;
        if x.dtype() == DType::F16 { x.dequantize() } else { Ok(x) }
    }

    /// A bound on the magnitude of every element.
    pub fn magnitude(&self) -> f64 {
        let of_type = match self.ty.dtype().integer_range() {
            Some((min, max)) => f64::from(max).max(-f64::from(min)),
            None if self.ty == ElementType::Bool => 1.0,
            None => f64::INFINITY,
        };
        let of_numbers = |numbers: &[f64]| numbers.iter().fold(0.0, |most, number| number.abs().max(most));
        self.known().map_or(of_type.min(self.limit), of_numbers)
    }

    /// Records a bound that [`magnitude`](Self::magnitude) cannot see.
    pub fn limit(&mut self, most: f64) {
        self.limit = most;
    }

    /// Rounds the numbers to `ty`.
    pub fn host(
        device: &Device,
        ty: ElementType,
        shape: &[usize],
        numbers: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let count = Shape::new(shape)?.elements();
        if count > MOST_HOST_ELEMENTS {
            bail!(
                Limit,
                "shape {shape:?} exceeds the {MOST_HOST_ELEMENTS} elements that the host computes on"
            );
        }
        let round = |number: f64| match ty {
            ElementType::F32 => (number as f32).into(),
            ElementType::F16 => f16::from_f64(number).into(),
            ElementType::F64 => number,
            ElementType::I8 => (number as i64 as i8).into(),
            ElementType::U8 => (number as i64 as u8).into(),
            ElementType::I32 => (number as i64 as i32).into(),
            ElementType::I64 => number as i64 as f64,
            ElementType::Bool => (number != 0.0).into(),
        };
        let numbers: Vec<f64> = numbers.into_iter().take(count + 1).map(round).collect();
        ensure!(numbers.len() == count, "shape {shape:?} does not fit the values");
        let host = Host { shape: shape.to_vec(), numbers, device: device.clone(), uploaded: OnceLock::new() };
        Ok(Self::of(ty, Data::Host(Arc::new(host))))
    }

    /// Another value of this type.
    pub fn like(&self, tensor: Tensor) -> Result<Self> {
        Self::new(self.ty, tensor)
    }

    pub fn shape(&self) -> &[usize] {
        match &self.data {
            Data::Host(host) => &host.shape,
            Data::Device(tensor) => tensor.shape(),
        }
    }

    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn device(&self) -> &Device {
        match &self.data {
            Data::Host(host) => &host.device,
            Data::Device(tensor) => tensor.device(),
        }
    }

    /// The numbers, if the host has them.
    pub fn known(&self) -> Option<&[f64]> {
        match &self.data {
            Data::Host(host) => Some(&host.numbers),
            Data::Device(_) => None,
        }
    }

    /// The numbers, read back if need be. Loading has made sure that they do not depend on a traced input.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        block_on(self.read_numbers(Waiting::Block))
    }

    pub async fn read_numbers(&self, waiting: Waiting) -> Result<Vec<f64>> {
        match self.known() {
            Some(numbers) => Ok(numbers.to_vec()),
            None if self.ty.is_float() => Ok(waiting
                .read::<f32>(&self.tensor()?.dequantize()?)
                .await?
                .into_iter()
                .map(f64::from)
                .collect()),
            None => Ok(waiting
                .read::<i32>(&self.tensor()?.cast(DType::I32)?)
                .await?
                .into_iter()
                .map(f64::from)
                .collect()),
        }
    }

    pub fn integers(&self) -> Result<Vec<i64>> {
        Ok(self.numbers()?.into_iter().map(|number| number as i64).collect())
    }

    /// Whether it holds one element, at any rank.
    pub fn is_single(&self) -> bool {
        self.shape().iter().all(|&size| size == 1)
    }

    pub fn scalar(&self) -> Result<f64> {
        block_on(self.read_scalar(Waiting::Block))
    }

    pub async fn read_scalar(&self, waiting: Waiting) -> Result<f64> {
        ensure!(self.is_single(), "expected one value, not shape {:?}", self.shape());
        Ok(self.read_numbers(waiting).await?[0])
    }

    /// The tensor as it is held, with whatever quantization it has. Operations that only move elements use it.
    pub fn held(&self) -> Result<Tensor> {
        match &self.data {
            Data::Device(tensor) => Ok(tensor.clone()),
            Data::Host(host) => match host.uploaded.get() {
                Some(tensor) => Ok(tensor.clone()),
                None => host.upload(self.ty).map(|tensor| host.uploaded.get_or_init(|| tensor).clone()),
            },
        }
    }

    /// A tensor that stands for this value. For a float it may be quantized.
    pub fn tensor(&self) -> Result<Tensor> {
        let held = self.held()?;
        if self.ty.is_float() || held.quant().is_none() { Ok(held) } else { held.without_quant() }
    }

    /// As [`tensor`](Self::tensor), but quantized only if larger integers are known to stand for larger reals.
    pub fn monotonic(&self) -> Result<Tensor> {
        let is_increasing =
            |quant: Quant| quant.scales().is_ok_and(|scales| scales.iter().all(|&scale| scale > 0.0));
        let x = self.tensor()?;
        if x.quant().is_none_or(is_increasing) { Ok(x) } else { self.plain() }
    }

    /// A tensor of this value's own type, without a quantization.
    pub fn plain(&self) -> Result<Tensor> {
        let tensor = self.tensor()?;
        if tensor.quant().is_some() { tensor.cast(self.ty.dtype()) } else { Ok(tensor) }
    }

    pub fn named(self, name: &str) -> Self {
        match self.data {
            Data::Device(tensor) => Self { data: Data::Device(tensor.named(name)), ..self },
            Data::Host(_) => self,
        }
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.known().filter(|_| is_small(shape)) {
            _ if shape == self.shape() => Ok(self.clone()),
            Some(numbers) => Self::host(self.device(), self.ty, shape, numbers.iter().copied()),
            None => self.like(self.movable()?.reshape(shape).or_else(|_| self.plain()?.reshape(shape))?),
        }
    }

    /// Moves elements: on the host by `source`, which maps a position of the result to one of this value, and
    /// on the device by `method`.
    pub fn rearrange(
        &self,
        shape: &[usize],
        source: impl Fn(&[usize]) -> Vec<usize>,
        method: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        match self.known().filter(|_| is_small(shape)) {
            Some(numbers) => Self::host(
                self.device(),
                self.ty,
                shape,
                positions(shape).map(|at| numbers[flatten(&source(&at), self.shape())]),
            ),
            None => self.like(method(&self.movable()?)?),
        }
    }

    /// As [`held`](Self::held), but an integer value drops per-axis scales, since moving it might dequantize it.
    fn movable(&self) -> Result<Tensor> {
        let held = self.held()?;
        if held.quant().is_some_and(|quant| quant.axis().is_some()) { self.tensor() } else { Ok(held) }
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let own = self.shape();
        ensure!(
            own.len() <= shape.len()
                && own.iter().rev().zip(shape.iter().rev()).all(|(from, to)| from == to || *from == 1),
            "shape {own:?} does not broadcast to {shape:?}"
        );
        let source = |at: &[usize]| {
            at[shape.len() - own.len()..].iter().zip(own).map(|(at, size)| at % size).collect()
        };
        self.rearrange(shape, source, |x| x.broadcast_to(shape))
    }
}

impl Host {
    fn upload(&self, ty: ElementType) -> Result<Tensor> {
        fn each<T>(host: &Host, convert: fn(f64) -> T) -> Vec<T> {
            host.numbers.iter().copied().map(convert).collect()
        }
        let Self { device, shape, .. } = self;
        match ty {
            ElementType::F32 => Tensor::from_slice(device, &each(self, |number| number as f32), shape),
            ElementType::F16 => Tensor::from_slice(device, &each(self, f16::from_f64), shape),
            ElementType::F64 => Tensor::from_slice(
                device,
                &each(self, to_f32).into_iter().collect::<Result<Vec<_>>>()?,
                shape,
            ),
            ElementType::I8 => Tensor::from_slice(device, &each(self, |number| number as i8), shape),
            ElementType::U8 => Tensor::from_slice(device, &each(self, |number| number as u8), shape),
            ElementType::I32 | ElementType::I64 => {
                Tensor::from_i64(device, &each(self, |number| number as i64), shape)
            }
            ElementType::Bool => Tensor::from_slice(device, &each(self, |number| number != 0.0), shape),
        }
    }
}

/// A `double` as the device holds it.
pub(super) fn to_f32(number: f64) -> Result<f32> {
    let narrow = number as f32;
    if (narrow.is_infinite() && number.is_finite()) || (narrow == 0.0 && number != 0.0) {
        bail!(Limit, "{number:e} is beyond the range of the f32 that holds a double on the device");
    }
    Ok(narrow)
}

pub(super) fn is_small(shape: &[usize]) -> bool {
    Shape::new(shape).is_ok_and(|shape| shape.elements() <= HOST_ELEMENTS)
}

/// Every position in a shape, row-major.
pub(super) fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let position = |index: usize| {
        (0..shape.len())
            .map(|axis| index / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect()
    };
    (0..shape.iter().product()).map(position)
}

pub(super) fn flatten(position: &[usize], shape: &[usize]) -> usize {
    position.iter().zip(shape).fold(0, |index, (at, size)| index * size + at)
}
