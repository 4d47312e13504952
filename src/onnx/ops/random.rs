//! Random numbers, as a hash of the seed, the run and the element's position. A seed gives the same numbers in the
//! same run of each loaded model. They are not ONNX Runtime's, since ONNX names no generator.

use std::hash::{BuildHasher as _, RandomState};

use super::{
    Call, Kernel, Operator,
    call::{counting, sizes},
    operator::{op, single},
};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
    shape::Shape,
};

/// The last input of each is a count that changes with every run, which `lower` adds.
pub(super) const OPERATORS: &[Operator] = &[
    op("RandomUniform", |attributes| uniform(attributes, false)).since(1),
    op("RandomUniformLike", |attributes| uniform(attributes, true)).since(1),
    op("RandomNormal", |attributes| normal(attributes, false)).since(1),
    op("RandomNormalLike", |attributes| normal(attributes, true)).since(1),
    op("Bernoulli", |attributes| {
        random(attributes, true, |call, draw| draw(0)?.less(&call.input(0)?.tensor()?))
    }),
    op("Multinomial", multinomial),
];

/// Wellons's `lowbias32` integer hash.
fn hash(x: &Tensor) -> Result<Tensor> {
    let folded = |x: &Tensor, bits: i32| x.bit_xor(&high_bits(x, 32 - bits)?);
    folded(&folded(&folded(x, 16)?.mul(0x7feb_352d)?, 15)?.mul(0x846c_a68b_u32 as i32)?, 16)
}

fn high_bits(x: &Tensor, count: i32) -> Result<Tensor> {
    let scalar = |value: i32| Tensor::from_slice(x.device(), &[value], []);
    x.shift_right(&scalar(32 - count)?)?.bit_and(&scalar((1 << count) - 1)?)
}

fn seed(attributes: &mut Attributes) -> i32 {
    attributes.float("seed").map_or_else(|| RandomState::new().hash_one(0) as u32, f32::to_bits) as i32
}

/// Uniform numbers in `0..1`. `run` counts the model's runs, and each `stream` is independent of the others.
fn draw(shape: &Shape, seed: i32, run: &Value, stream: i32) -> Result<Tensor> {
    let key = hash(&hash(&run.tensor()?)?.add(seed)?)?;
    let positions = hash(&counting(run.device(), shape.elements(), 0)?.reshape(&**shape)?)?;
    high_bits(&hash(&positions.add(&hash(&key.add(stream)?)?)?)?, 24)?.mul(0.5f32.powi(24))
}

/// [`draw`] in the result's shape, from the given stream.
type Draw<'a> = &'a dyn Fn(i32) -> Result<Tensor>;

/// With `like`, the shape and the default type are the first input's.
fn random(
    attributes: &mut Attributes,
    like: bool,
    distribution: impl Fn(&Call<'_>, Draw<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Kernel> {
    let seed = seed(attributes);
    let (ty, stated) =
        (attributes.element_type("dtype")?, if like { None } else { attributes.ints("shape") });
    if !like && stated.is_none() {
        bail!(Unsupported, "no attribute shape");
    }
    single(move |call| {
        let (shape, default) = match &stated {
            Some(shape) => (Shape::new(sizes(shape)?)?, ElementType::F32),
            None => (Shape::new(call.input(0)?.shape())?, call.input(0)?.ty),
        };
        let run = call.input(usize::from(like))?;
        Value::new(ty.unwrap_or(default), distribution(call, &|stream| draw(&shape, seed, run, stream))?)
    })
}

fn uniform(attributes: &mut Attributes, like: bool) -> Result<Kernel> {
    let (low, high) = (attributes.float("low").unwrap_or(0.0), attributes.float("high").unwrap_or(1.0));
    random(attributes, like, move |_, draw| draw(0)?.mul(high - low)?.add(low))
}

/// The Box-Muller transform.
fn normal(attributes: &mut Attributes, like: bool) -> Result<Kernel> {
    let (mean, scale) = (attributes.float("mean").unwrap_or(0.0), attributes.float("scale").unwrap_or(1.0));
    random(attributes, like, move |_, draw| {
        let radius = draw(0)?.neg()?.log1p()?.mul(-2)?.sqrt()?;
        radius.mul(&draw(1)?.mul(std::f32::consts::TAU)?.cos()?)?.mul(scale)?.add(mean)
    })
}

/// The Gumbel-max trick: a sample is the class whose logit is largest once noise is added.
fn multinomial(attributes: &mut Attributes) -> Result<Kernel> {
    let (seed, samples) = (seed(attributes), attributes.size("sample_size")?.unwrap_or(1));
    let ty = attributes.element_type("dtype")?.unwrap_or(ElementType::I32);
    single(move |call| {
        let logits = call.input(0)?;
        let &[batch, classes @ (1..)] = logits.shape() else {
            bail!(InvalidArgument, "logits of shape {:?} are not rows of classes", logits.shape());
        };
        let uniform = draw(&Shape::new([batch, samples, classes])?, seed, call.input(1)?, 0)?;
        // A draw of 0 would give infinite noise, and with it a class whose probability is 0.
        let noise = uniform.maximum(0.5f32.powi(25))?.neg()?.log1p()?.neg()?.log()?;
        Value::new(ty, logits.tensor()?.dequantize()?.reshape([batch, 1, classes])?.sub(&noise)?.argmax(2)?)
    })
}
