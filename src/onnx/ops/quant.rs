//! Quantizing and dequantizing, and ONNX Runtime's elementwise operators on quantized values.

use std::sync::Arc;

use super::{
    Call, Kernel, Operator, Output,
    activation::{leaky, sigmoid},
    call::{declare, quant},
    operator::{op, single},
};
use crate::{
    DType, Quant, Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", quantize).note("per tensor, axis or block"),
    op("DequantizeLinear", dequantize),
    op("QuantizeLinear", quantize).microsoft(),
    op("DequantizeLinear", dequantize).microsoft(),
    op("DynamicQuantizeLinear", |_| Ok(Box::new(dynamic))).outputs(3),
    op("QLinearAdd", |_| single(|call| binary(call, |a, b, output| output.add(a, b)))).microsoft(),
    op("QLinearMul", |_| {
        single(|call| {
            binary(call, |a, b, output| Value::new(output.ty, a.mul(b)?.quantize(output.quant.clone())?))
        })
    })
    .microsoft(),
    op("QLinearSigmoid", |_| {
        single(|call| {
            call.output_at(3, call.input(0)?.ty)?.map(&call.quantized(0, 0)?, Tensor::sigmoid, sigmoid)
        })
    })
    .microsoft(),
    op("QLinearLeakyRelu", leaky_relu).microsoft(),
    op("QLinearConcat", concat).microsoft(),
    op("QLinearWhere", |_| single(select)).microsoft(),
];

/// How the scales cover a tensor.
#[derive(Clone, Copy)]
struct Granularity {
    axis: isize,
    block: usize,
}

impl Granularity {
    fn read(attributes: &mut Attributes) -> Result<Self> {
        let block = attributes.int("block_size").unwrap_or(0);
        let Ok(block) = usize::try_from(block) else { bail!(Unsupported, "attribute block_size = {block}") };
        Ok(Self { axis: attributes.int("axis").unwrap_or(1) as isize, block })
    }

    fn quant(self, call: &Call<'_>, ty: ElementType) -> Result<Quant> {
        let quant = quant(Some(call.input(1)?), call.optional(2), ty, self.axis)?;
        Ok(if self.block > 0 && quant.axis().is_some() { quant.blocks(self.block) } else { quant })
    }
}

fn quantize(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["saturate"]);
    if let Some(precision) = attributes.element_type("precision")?.filter(|&ty| ty != ElementType::F32) {
        bail!(Unsupported, "attribute precision = {precision}");
    }
    let (granularity, stated) = (Granularity::read(attributes)?, attributes.element_type("output_dtype")?);
    single(move |call| {
        let ty = call.optional(2).map(|zero_point| zero_point.ty).or(stated).unwrap_or(ElementType::U8);
        let x = call.input(0)?;
        let x = if x.ty.is_float() { x.clone() } else { Value::new(ElementType::F32, x.tensor()?)? };
        Output { ty, quant: granularity.quant(call, ty)?, bounds: None }.finish(&x)
    })
}

fn dequantize(attributes: &mut Attributes) -> Result<Kernel> {
    let (granularity, stated) = (Granularity::read(attributes)?, attributes.element_type("output_dtype")?);
    single(move |call| {
        let x = call.input(0)?;
        let mut y =
            Value::new(stated.unwrap_or(call.input(1)?.ty), declare(x, granularity.quant(call, x.ty)?)?)?;
        if let (Some(codes), Some(&[zero_point])) =
            (x.known(), call.optional(2).map_or(Some(&[0.0][..]), Value::known))
            && codes.iter().all(|&code| code == zero_point)
        {
            y.limit(0.0);
        }
        Ok(y)
    })
}

fn dynamic(call: &Call<'_>) -> Result<Vec<Value>> {
    let y = call.input(0)?.tensor()?.quantize_dynamic(DType::U8)?;
    let (scale, zero_point) = y.quant_tensors()?;
    let quant = y.quant().map(Arc::new);
    let part = |ty: ElementType, tensor: Tensor| {
        let mut value = Value::new(ty, tensor.reshape([])?)?;
        value.part_of = quant.clone();
        Ok(value)
    };
    [Value::new(ElementType::U8, y), part(ElementType::F32, scale), part(ElementType::U8, zero_point)]
        .into_iter()
        .collect()
}

fn binary(call: &Call<'_>, combine: fn(&Tensor, &Tensor, &Output) -> Result<Value>) -> Result<Value> {
    combine(&call.quantized(0, 0)?, &call.quantized(3, 0)?, &call.output_at(6, call.input(0)?.ty)?)
}

fn leaky_relu(attributes: &mut Attributes) -> Result<Kernel> {
    let slope = attributes.float("alpha").unwrap_or(0.01);
    single(move |call| {
        let output = call.output_at(3, call.input(0)?.ty)?;
        output.map(&call.quantized(0, 0)?, |x| x.leaky_relu(slope), |x| leaky(x, slope.into()))
    })
}

fn select(call: &Call<'_>) -> Result<Value> {
    let chosen = call.input(0)?.tensor()?.select(&call.quantized(1, 0)?, &call.quantized(4, 0)?)?;
    call.output_at(7, call.input(1)?.ty)?.finish(&Value::new(ElementType::F32, chosen)?)
}

fn concat(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(axis) = attributes.int("axis") else { bail!(Unsupported, "no attribute axis") };
    single(move |call| {
        let output = call.output_at(0, call.input(2)?.ty)?;
        let part = |position: usize| {
            output.finish(&Value::new(ElementType::F32, call.quantized(position, 0)?)?)?.held()
        };
        Value::new(
            output.ty,
            Tensor::concat(
                &(2..call.inputs.len()).step_by(3).map(part).collect::<Result<Vec<_>>>()?,
                axis as isize,
            )?,
        )
    })
}
