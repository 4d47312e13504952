//! What a kernel is called with.

use std::sync::Arc;

use crate::{
    Addition, DType, Device, Quant, Tensor,
    error::{Result, bail, ensure},
    onnx::{
        checks::Checks,
        port::ElementType,
        value::{Value, is_small},
    },
};

pub(in crate::onnx) struct Call<'a> {
    pub device: &'a Device,
    pub inputs: Vec<Option<&'a Value>>,
    /// The quantization that follows the node. A kernel that can should write it itself.
    pub output: Option<Output>,
    pub checks: &'a Checks,
}

impl<'a> Call<'a> {
    /// The same node on other operands, with no quantization after it.
    pub fn on<'b>(&'b self, inputs: impl IntoIterator<Item = Option<&'b Value>>) -> Call<'b> {
        Call { inputs: inputs.into_iter().collect(), output: None, ..*self }
    }

    pub fn optional(&self, position: usize) -> Option<&'a Value> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn input(&self, position: usize) -> Result<&'a Value> {
        self.optional(position).map_or_else(|| bail!(Format, "it lacks input {position}"), Ok)
    }

    pub fn all(&self) -> Result<Vec<&'a Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn integers(&self, attribute: Option<&Vec<i64>>, position: usize) -> Result<Option<Vec<i64>>> {
        attribute.cloned().map(Ok).or_else(|| self.optional(position).map(Value::integers)).transpose()
    }

    /// The integer input at `position`, with the scale and the zero point of the next two inputs attached.
    pub fn quantized(&self, position: usize, axis: isize) -> Result<Tensor> {
        let x = self.input(position)?;
        declare(x, quant(Some(self.input(position + 1)?), self.optional(position + 2), x.ty, axis)?)
    }

    /// The result's quantization, from the scale at `position` and the zero point after it.
    pub fn output_at(&self, position: usize, default: ElementType) -> Result<Output> {
        let zero_point = self.optional(position + 1);
        let ty = zero_point.map_or(default, |zero_point| zero_point.ty);
        Ok(Output { ty, quant: quant(Some(self.input(position)?), zero_point, ty, 0)?, bounds: None })
    }
}

/// The quantization of a result, and the bounds before it.
#[derive(Clone)]
pub(in crate::onnx) struct Output {
    pub ty: ElementType,
    pub quant: Quant,
    pub bounds: Option<(f32, f32)>,
}

impl Output {
    pub fn new(scale: &Value, zero_point: &Value, bounds: Option<(f32, f32)>) -> Result<Self> {
        Ok(Self { ty: zero_point.ty, quant: quant(Some(scale), Some(zero_point), zero_point.ty, 0)?, bounds })
    }

    /// Sets these bounds and this quantization in a layer's options, through its `clamp` and `output` methods.
    pub fn apply<T>(&self, options: T, clamp: fn(T, f32, f32) -> T, output: fn(T, Quant) -> T) -> T {
        output(
            self.bounds.into_iter().fold(options, |options, (low, high)| clamp(options, low, high)),
            self.quant.clone(),
        )
    }

    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Value> {
        // The fixed-point kernel keeps 22 bits of the larger ratio of scales, which is too few beyond this ratio.
        const MAX_RATIO: f32 = 64.0;
        let scale = |quant: Option<Quant>| quant?.scales().ok()?.first().map(|scale| scale.abs());
        let is_near = |x: &Tensor| {
            scale(x.quant()).zip(scale(Some(self.quant.clone()))).is_some_and(|(own, y)| own <= MAX_RATIO * y)
        };
        if !is_near(a) || !is_near(b) {
            return self.finish(&Value::new(ElementType::F32, a.add(b)?)?);
        }
        Value::new(self.ty, a.add_with(b, &self.apply(Addition::new(), Addition::clamp, Addition::output))?)
    }

    /// A function of one value. From Q8 with constant scales it is a table, and so the same on every device.
    pub fn map(
        &self,
        x: &Tensor,
        on_device: impl Fn(&Tensor) -> Result<Tensor>,
        on_host: impl Fn(f64) -> f64,
    ) -> Result<Value> {
        let (low, high) = self.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        let is_constant =
            |quant: &Quant| quant.axis().is_none() && quant.dtype() != DType::I32 && quant.scales().is_ok();
        if x.quant().as_ref().is_some_and(is_constant) && is_constant(&self.quant) {
            return Value::new(
                self.ty,
                x.map_q8(self.quant.clone(), |real| (on_host(real.into()) as f32).clamp(low, high))?,
            );
        }
        self.finish(&Value::new(ElementType::F32, on_device(x)?)?)
    }

    /// Quantizes a result, unless its kernel has.
    pub fn finish(&self, result: &Value) -> Result<Value> {
        if result.ty == self.ty {
            return Ok(result.clone());
        }
        // A constant of zeros stays on the host, where an addition can tell that its scale means nothing.
        if result.magnitude() == 0.0
            && is_small(result.shape())
            && (self.bounds, self.quant.axis()) == (None, None)
            && let Ok(&[zero_point]) = self.quant.zero_points().as_deref()
        {
            return Value::host(
                result.device(),
                self.ty,
                result.shape(),
                vec![zero_point.into(); result.elements()],
            );
        }
        let x = result.tensor()?;
        let unchanged = x.quant().is_some_and(|own| same(&own, &self.quant));
        let bounded = match self.bounds {
            Some((low, high)) => if unchanged { x } else { result.plain()? }.clamp(low, high)?,
            None => x,
        };
        Value::new(self.ty, if unchanged { bounded } else { bounded.quantize(self.quant.clone())? })
    }
}

/// Scales and zero points as constants where the host knows them. An absent one is 1, or 0.
pub(super) fn quant(
    scale: Option<&Value>,
    zero_point: Option<&Value>,
    ty: ElementType,
    axis: isize,
) -> Result<Quant> {
    ensure!(
        matches!(ty, ElementType::I8 | ElementType::U8 | ElementType::I32),
        "quantized values are int8, uint8 or int32, not {ty}"
    );
    ensure!(
        zero_point.is_none_or(|zero_point| zero_point.ty == ty),
        "the zero point is not of type {ty}, as its values are"
    );
    if let Some((scale, zero_point)) = scale.filter(|scale| scale.ty.is_float()).zip(zero_point)
        && let (Some(quant), Some(other)) = (&scale.part_of, &zero_point.part_of)
        && Arc::ptr_eq(quant, other)
    {
        return Ok(Quant::clone(quant));
    }
    let Some(given) =
        scale.into_iter().chain(zero_point).max_by_key(|value| value.shape().iter().product::<usize>())
    else {
        return Ok(one_scale(ty, 1.0, 0));
    };
    let filled = |value: Option<&Value>, ty: ElementType, absent: f64| match value {
        Some(value) if value.is_single() => value.reshape(&[])?.broadcast_to(given.shape()),
        Some(value) => Ok(value.clone()),
        None => Value::host(given.device(), ty, &[], [absent])?.broadcast_to(given.shape()),
    };
    let (scales, zero_points) = (filled(scale, ElementType::F32, 1.0)?, filled(zero_point, ty, 0.0)?);
    let per_tensor = given.is_single();
    Ok(match scales.known().zip(zero_points.known()) {
        Some((&[scale], &[zero_point])) => one_scale(ty, scale as f32, zero_point as i32).of_any_sign(),
        Some((scales, zero_points)) => {
            let (scales, zero_points): (Vec<f32>, Vec<i32>) = (
                scales.iter().map(|&scale| scale as f32).collect(),
                zero_points.iter().map(|&zero| zero as i32).collect(),
            );
            Quant::per_axis(ty.dtype(), axis, &scales, &zero_points).of_any_sign()
        }
        None if per_tensor => Quant::from_tensors(&scales.plain()?, &zero_points.plain()?),
        None => Quant::from_tensors_per_axis(axis, &scales.plain()?, &zero_points.plain()?),
    })
}

fn one_scale(ty: ElementType, scale: f32, zero_point: i32) -> Quant {
    match ty {
        ElementType::I8 => Quant::i8(scale, zero_point as i8),
        ElementType::U8 => Quant::u8(scale, zero_point as u8),
        _ => Quant::i32(scale, zero_point),
    }
}

/// Attaches `quant` to an integer value. A tensor that already has it is returned as it is, so that the planner sees
/// one layer's result go straight into the next.
pub(super) fn declare(x: &Value, quant: Quant) -> Result<Tensor> {
    let held = x.held()?;
    if held.quant().is_some_and(|own| same(&own, &quant)) { Ok(held) } else { held.with_quant(quant) }
}

/// Whether both are per-tensor quantizations that the host knows to be equal.
pub(super) fn same(a: &Quant, b: &Quant) -> bool {
    let described = |quant: &Quant| {
        Some((
            quant.dtype(),
            quant.axis().is_none().then_some(())?,
            quant.scales().ok()?,
            quant.zero_points().ok()?,
        ))
    };
    described(a).is_some_and(|a| Some(a) == described(b))
}

/// An axis that counts from the end when negative.
pub(in crate::onnx) fn axis(axis: i64, rank: usize) -> Result<usize> {
    ensure!(
        (-(rank as i64)..rank as i64).contains(&axis),
        "axis {axis} does not exist in a tensor of {rank} axes"
    );
    Ok(axis.rem_euclid(rank as i64) as usize)
}

pub(super) fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    values
        .iter()
        .map(|&value| {
            usize::try_from(value)
                .or_else(|_| bail!(InvalidArgument, "sizes {values:?} are not all 0 or more"))
        })
        .collect()
}

/// `0..count` as `i32`, along an axis that `axes_after` axes of size 1 follow.
pub(in crate::onnx) fn counting(device: &Device, count: usize, axes_after: usize) -> Result<Tensor> {
    const MOST_SHARED: usize = 1 << 13;
    let listed = match count {
        1..=MOST_SHARED => Tensor::shared(device, &Vec::from_iter(0..count as i32)),
        _ => Tensor::arange(device, count),
    };
    listed?.reshape([vec![count], vec![1; axes_after]].concat())
}
