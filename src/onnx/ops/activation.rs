//! Activation functions.

use super::{
    Call, Kernel, Operator, integer,
    operator::{op, single},
    pointwise::{binary, composite, unary},
};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Relu", |_| unary(Tensor::relu, |x| x.clamp(0.0, f64::INFINITY))).since(6),
    op("LeakyRelu", leaky_relu).since(6),
    op("PRelu", |_| single(prelu)),
    op("ThresholdedRelu", thresholded_relu),
    op("Elu", |attributes| exponential(attributes.float("alpha").unwrap_or(1.0), 1.0, 1.0)).since(6),
    op("Selu", selu).since(6),
    op("Celu", |attributes| {
        let alpha = attributes.float("alpha").unwrap_or(1.0);
        exponential(alpha, alpha.recip(), 1.0)
    }),
    op("Sigmoid", |_| unary(Tensor::sigmoid, sigmoid)).since(6),
    op("HardSigmoid", hard_sigmoid).since(6),
    op("HardSwish", |_| unary(Tensor::hard_swish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))).since(6),
    op("Swish", |attributes| swish(attributes.float("alpha").unwrap_or(1.0))),
    op("Softplus", |_| composite(softplus, host_softplus)).since(1),
    op("Softsign", |_| composite(softsign, |x| x / (1.0 + x.abs()))).since(1),
    op("Mish", |_| composite(|x| x.mul(&softplus(x)?.tanh()?), |x| x * host_softplus(x).tanh())),
    op("Shrink", shrink),
    op("Gelu", |attributes| gelu(gelu_form(attributes)?)),
    op("SwiGLU", |attributes| {
        let alpha = attributes.float("alpha").unwrap_or(1.0);
        gated(move |x| scaled_silu(x, alpha))
    }),
    op("GeGLU", |attributes| gated(gelu_form(attributes)?)),
    op("Gelu", |_| gelu(Tensor::gelu)).microsoft(),
    op("BiasGelu", |_| gelu(Tensor::gelu)).microsoft(),
    op("FastGelu", |_| gelu(Tensor::gelu_tanh)).microsoft(),
    op("QuickGelu", |attributes| swish(attributes.float("alpha").unwrap_or(1.702))).microsoft(),
    op("Dropout", dropout).host(&[1, 2]).outputs(2).note("inference"),
];

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub(super) fn leaky(x: f64, slope: f64) -> f64 {
    if x < 0.0 { x * slope } else { x }
}

fn leaky_relu(attributes: &mut Attributes) -> Result<Kernel> {
    let slope = attributes.float("alpha").unwrap_or(0.01);
    unary(move |x| x.leaky_relu(slope), move |x| leaky(x, slope.into()))
}

fn prelu(call: &Call<'_>) -> Result<Value> {
    let (x, slope) = (call.input(0)?, call.input(1)?);
    if x.ty.is_float() {
        binary(x, slope, |x, slope| x.leaky_relu(slope), leaky)
    } else {
        binary(x, slope, |x, slope| x.less(0)?.select(&x.mul(slope)?, x), leaky)
    }
}

fn thresholded_relu(attributes: &mut Attributes) -> Result<Kernel> {
    let alpha = attributes.float("alpha").unwrap_or(1.0);
    unary(move |x| x.greater(alpha)?.select(x, 0), move |x| if x > f64::from(alpha) { x } else { 0.0 })
}

/// `gain * x` above 0, and `gain * alpha * (e^(rate * x) - 1)` below.
fn exponential(alpha: f32, rate: f32, gain: f32) -> Result<Kernel> {
    composite(
        move |x| x.less(0)?.select(&x.mul(rate)?.expm1()?.mul(alpha)?, x)?.mul(gain),
        move |x| {
            f64::from(gain) * if x < 0.0 { f64::from(alpha) * (x * f64::from(rate)).exp_m1() } else { x }
        },
    )
}

fn selu(attributes: &mut Attributes) -> Result<Kernel> {
    exponential(
        attributes.float("alpha").unwrap_or(1.673_263_2),
        1.0,
        attributes.float("gamma").unwrap_or(1.050_701),
    )
}

fn hard_sigmoid(attributes: &mut Attributes) -> Result<Kernel> {
    let (slope, offset) = (attributes.float("alpha").unwrap_or(0.2), attributes.float("beta").unwrap_or(0.5));
    unary(
        move |x| x.hard_sigmoid(slope, offset),
        move |x| (x * f64::from(slope) + f64::from(offset)).clamp(0.0, 1.0),
    )
}

fn scaled_silu(x: &Tensor, alpha: f32) -> Result<Tensor> {
    if alpha == 1.0 { x.silu() } else { x.mul(&x.mul(alpha)?.sigmoid()?) }
}

fn swish(alpha: f32) -> Result<Kernel> {
    composite(move |x| scaled_silu(x, alpha), move |x| x * sigmoid(x * f64::from(alpha)))
}

/// `log(1 + e^x)`, in a form that cannot overflow.
pub(super) fn softplus(x: &Tensor) -> Result<Tensor> {
    x.abs()?.neg()?.exp()?.log1p()?.add(&x.maximum(0)?)
}

fn host_softplus(x: f64) -> f64 {
    (-x.abs()).exp().ln_1p() + x.max(0.0)
}

pub(super) fn softsign(x: &Tensor) -> Result<Tensor> {
    x.div(&x.abs()?.add(1)?)
}

fn shrink(attributes: &mut Attributes) -> Result<Kernel> {
    let (bias, limit) = (attributes.float("bias").unwrap_or(0.0), attributes.float("lambd").unwrap_or(0.5));
    single(move |call| {
        let x = call.input(0)?;
        if !x.ty.is_float() {
            integer::require_24_bits(call, x, "Shrink")?;
        }
        let real = x.widened()?;
        let above = real.greater(limit)?.select(&real.sub(bias)?, 0)?;
        x.like(real.less(-limit)?.select(&real.add(bias)?, &above)?)
    })
}

type Method = fn(&Tensor) -> Result<Tensor>;

fn gelu_form(attributes: &mut Attributes) -> Result<Method> {
    attributes.choice::<Method>("approximate", &[("none", Tensor::gelu), ("tanh", Tensor::gelu_tanh)])
}

/// ONNX Runtime's forms add a bias first.
fn gelu(method: Method) -> Result<Kernel> {
    single(move |call| {
        let x = call.input(0)?;
        x.like(method(
            &call.optional(1).map_or_else(|| x.tensor(), |bias| x.widened()?.add(&bias.tensor()?))?,
        )?)
    })
}

fn gated(gate: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Kernel> {
    single(move |call| call.input(0)?.like(gate(&call.input(0)?.widened()?)?.mul(&call.input(1)?.tensor()?)?))
}

fn dropout(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["ratio", "seed"]);
    let (has_bool_mask, wants_mask) = (attributes.opset >= 10, attributes.outputs.get(1) == Some(&true));
    Ok(Box::new(move |call| {
        let scalar = |position: usize, absent: f64| call.optional(position).map_or(Ok(absent), Value::scalar);
        if scalar(2, 0.0)? != 0.0 && scalar(1, 0.5)? != 0.0 {
            bail!(Unsupported, "training mode with ratio {}", scalar(1, 0.5)?);
        }
        let x = call.input(0)?;
        let ty = if has_bool_mask { ElementType::Bool } else { x.ty };
        let mask = wants_mask.then(|| Value::host(call.device, ty, &[], [1.0])?.broadcast_to(x.shape()));
        [Ok(x.clone())].into_iter().chain(mask).collect()
    }))
}
