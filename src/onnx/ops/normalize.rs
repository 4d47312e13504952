//! Softmax and the norms.

use super::{
    Kernel, Operator,
    call::axis,
    operator::{op, single},
};
use crate::{
    Axes, Norm, Pool, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Softmax", |attributes| along_rows(attributes, Tensor::softmax)).since(1),
    op("LogSoftmax", |attributes| along_rows(attributes, Tensor::log_softmax)).since(1),
    op("LayerNormalization", layer_norm).outputs(3),
    op("RMSNormalization", |attributes| rms_norm(attributes, true)),
    op("SimplifiedLayerNormalization", |attributes| rms_norm(attributes, true)),
    // A norm that was spelled out may have no weight.
    op("#RmsNorm", |attributes| rms_norm(attributes, false)),
    op("SkipLayerNormalization", |attributes| skip_norm(attributes, true)).outputs(4).microsoft(),
    op("SkipSimplifiedLayerNormalization", |attributes| skip_norm(attributes, false)).outputs(4).microsoft(),
    op("QLinearSoftmax", quantized_softmax).microsoft(),
    op("LpNormalization", lp_norm).since(1),
    op("MeanVarianceNormalization", standardize),
    op("LRN", local_response).since(1),
    op("BatchNormalization", batch_norm).note("inference"),
    op("InstanceNormalization", |attributes| group_norm(attributes, None)).since(6),
    op("GroupNormalization", |attributes| match attributes.size("num_groups")? {
        None => bail!(Unsupported, "no attribute num_groups"),
        groups => group_norm(attributes, groups),
    }),
];

/// Applies `method` along the axis that the attributes name.
pub(super) fn along_rows(
    attributes: &mut Attributes,
    method: fn(&Tensor, isize) -> Result<Tensor>,
) -> Result<Kernel> {
    // Before opset 13, a row is all the axes from the given one on.
    let flattens = attributes.opset < 13;
    let along = attributes.int("axis").unwrap_or(if flattens { 1 } else { -1 });
    single(move |call| {
        let x = call.input(0)?;
        let (shape, along) = (x.shape(), axis(along, x.shape().len())?);
        let rows = if flattens {
            x.reshape(&[&shape[..along], &[shape[along..].iter().product()]].concat())?
        } else {
            x.clone()
        };
        x.like(method(&rows.tensor()?, along as isize)?)?.reshape(shape)
    })
}

fn layer_norm(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("stash_type", 1)?;
    let (first, epsilon) =
        (attributes.int("axis").unwrap_or(-1), attributes.float("epsilon").unwrap_or(1e-5));
    let wants_statistics = attributes.outputs.iter().skip(1).any(|&named| named);
    Ok(Box::new(move |call| {
        let (input, x) = (call.input(0)?, call.input(0)?.tensor()?);
        let first = axis(first, x.shape().len())?;
        let (norm, affine) = (
            Norm::new().last_axes(x.shape().len() - first).epsilon(epsilon),
            [call.optional(1), call.optional(2)],
        );
        let [weight, bias] = affine.map(|value| value.map(Value::plain).transpose());
        let (weight, bias) = (weight?, bias?);
        let y = if affine.iter().flatten().all(|value| value.shape() == &x.shape()[first..]) {
            x.layer_norm(&bias.iter().fold(weight.iter().fold(norm, Norm::weight), Norm::bias))?
        } else {
            let weighted =
                weight.iter().try_fold(x.dequantize()?.layer_norm(&norm)?, |y, weight| y.mul(weight))?;
            bias.iter().try_fold(weighted, |y, bias| y.add(bias))?
        };

        let mut results = vec![input.like(y)?];
        if wants_statistics {
            let (x, axes) = (
                x.dequantize()?,
                Axes::from((first as isize..x.shape().len() as isize).collect::<Vec<_>>()).keep(),
            );
            results.push(Value::new(ElementType::F32, x.mean(axes.clone())?)?);
            results
                .push(Value::new(ElementType::F32, x.variance(axes, 0.0)?.add(epsilon)?.sqrt()?.recip()?)?);
        }
        Ok(results)
    }))
}

fn batch_norm(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["momentum"]);
    attributes.only("spatial", 1)?;
    attributes.only("training_mode", 0)?;
    // Before opset 14, more outputs are what asks for training.
    if attributes.opset < 14 && attributes.outputs.len() > 1 {
        bail!(Unsupported, "the outputs of training");
    }
    let epsilon = attributes.float("epsilon").unwrap_or(1e-5);
    single(move |call| {
        let x = call.input(0)?;
        let mut shape = vec![1; x.shape().len().saturating_sub(1).max(1)];
        shape[0] = x.shape().get(1).copied().unwrap_or(1);
        let channels = |position: usize| {
            let values = call.input(position)?;
            ensure!(
                values.shape() == &shape[..1],
                "input {position} has shape {:?}, for {} channels",
                values.shape(),
                shape[0]
            );
            values.tensor()?.dequantize()?.reshape(&shape)
        };
        let factor = channels(1)?.div(&channels(4)?.add(epsilon)?.sqrt()?)?;
        x.like(x.tensor()?.sub(&channels(3)?)?.mul(&factor)?.add(&channels(2)?)?)
    })
}

/// Without `groups`, each channel is one. The weight and the bias hold a value for each channel or, in opset 18, group.
fn group_norm(attributes: &mut Attributes, groups: Option<usize>) -> Result<Kernel> {
    attributes.only("stash_type", 1)?;
    let norm = Norm::new().epsilon(attributes.float("epsilon").unwrap_or(1e-5));
    single(move |call| {
        let x = call.input(0)?;
        let &[batch, channels, ref spatial @ ..] = x.shape() else {
            bail!(
                InvalidArgument,
                "the input has shape {:?}, and needs a batch and a channel axis",
                x.shape()
            );
        };
        let (groups, pixels) = (groups.unwrap_or(channels), spatial.iter().product::<usize>());
        ensure!(channels.is_multiple_of(groups), "{groups} groups do not divide {channels} channels");
        let each = channels / groups.max(1);
        let affine = |position: usize| match call.input(position)? {
            values if values.shape() == [channels] => values.reshape(&[groups, each, 1])?.tensor(),
            values if values.shape() == [groups] => values.reshape(&[groups, 1, 1])?.tensor(),
            values => bail!(
                InvalidArgument,
                "input {position} has shape {:?}, for {channels} channels",
                values.shape()
            ),
        };
        let rows =
            x.reshape(&[batch, groups, each, pixels])?.widened()?.layer_norm(&norm.clone().last_axes(2))?;
        x.like(rows.mul(&affine(1)?)?.add(&affine(2)?)?)?.reshape(x.shape())
    })
}

/// The root mean square norm over the axes from `first` on.
fn rms(x: &Tensor, weight: Option<&Value>, first: usize, epsilon: f32) -> Result<Tensor> {
    let norm = Norm::new().last_axes(x.shape().len() - first).epsilon(epsilon);
    match weight {
        None => x.rms_norm(&norm),
        Some(weight) if weight.shape() == &x.shape()[first..] => x.rms_norm(&norm.weight(&weight.plain()?)),
        Some(weight) => x.dequantize()?.rms_norm(&norm)?.mul(&weight.tensor()?),
    }
}

fn rms_norm(attributes: &mut Attributes, needs_weight: bool) -> Result<Kernel> {
    attributes.only("stash_type", 1)?;
    let (first, epsilon) =
        (attributes.int("axis").unwrap_or(-1), attributes.float("epsilon").unwrap_or(1e-5));
    single(move |call| {
        let (x, first) = (call.input(0)?, axis(first, call.input(0)?.shape().len())?);
        let weight = if needs_weight { Some(call.input(1)?) } else { call.optional(1) };
        weight.unwrap_or(x).like(rms(&x.tensor()?, weight, first, epsilon)?)
    })
}

/// ONNX Runtime's norm of a sum with a residual and a bias. The last result is that sum. Without `centers` the norm is
/// the root mean square one, and has no bias of its own.
fn skip_norm(attributes: &mut Attributes, centers: bool) -> Result<Kernel> {
    if attributes.outputs.iter().skip(1).take(2).any(|&named| named) {
        bail!(Unsupported, "the outputs of training");
    }
    let epsilon = attributes.float("epsilon").unwrap_or(1e-12);
    Ok(Box::new(move |call| {
        let (x, weight) = (call.input(0)?, call.input(2)?);
        let mut terms = [call.input(1)?].into_iter().chain(call.optional(3 + usize::from(centers)));
        let sum = terms.try_fold(x.widened()?, |sum, term| sum.add(&term.tensor()?))?;
        let y = if centers {
            let (norm, bias) = (
                Norm::new().epsilon(epsilon).weight(&weight.plain()?),
                call.optional(3).map(Value::plain).transpose()?,
            );
            sum.layer_norm(&bias.iter().fold(norm, Norm::bias))
        } else {
            rms(&sum, Some(weight), axis(-1, sum.shape().len())?, epsilon)
        }?;
        // The two statistics are unnamed, so any value fills their places.
        Ok([vec![x.like(y)?], vec![x.like(sum)?; 3]].concat())
    }))
}

/// A row whose norm is 0 stays zeros.
fn lp_norm(attributes: &mut Attributes) -> Result<Kernel> {
    let (axes, p) =
        (Axes::from(attributes.int("axis").unwrap_or(-1) as isize).keep(), attributes.int("p").unwrap_or(2));
    if !matches!(p, 1 | 2) {
        bail!(Unsupported, "attribute p = {p}");
    }
    single(move |call| {
        let x = call.input(0)?.tensor()?.dequantize()?;
        let norm = if p == 1 { x.l1_norm(axes.clone()) } else { x.l2_norm(axes.clone()) }?;
        call.input(0)?.like(norm.equal(0)?.select(0, &x.div(&norm)?)?)
    })
}

fn standardize(attributes: &mut Attributes) -> Result<Kernel> {
    let axes = attributes.filled("axes").unwrap_or(vec![0, 2, 3]);
    let axes = Axes::from(Vec::from_iter(axes.into_iter().map(|axis| axis as isize))).keep();
    single(move |call| {
        let x = call.input(0)?.tensor()?.dequantize()?;
        call.input(0)?.like(x.sub(&x.mean(axes.clone())?)?.div(&x.std_dev(axes.clone(), 0.0)?.add(1e-9)?)?)
    })
}

/// The mean of the neighbouring channels' squares is an average pooling along the channel axis.
fn local_response(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(size @ 1..) = attributes.size("size")? else { bail!(Unsupported, "no positive attribute size") };
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, default)| attributes.float(name).unwrap_or(default));
    let pool = Pool::new([size, 1])
        .stride([1, 1])
        .padding_sides([(size - 1) / 2, 0], [size / 2, 0])
        .count_padding(true);
    single(move |call| {
        let x = call.input(0)?.tensor()?.dequantize()?;
        let &[batch, channels, ref spatial @ ..] = x.shape() else {
            bail!(
                InvalidArgument,
                "the input has shape {:?}, and needs a batch and a channel axis",
                x.shape()
            );
        };
        let means = x.mul(&x)?.reshape([batch, 1, channels, spatial.iter().product()])?.avg_pool2d(&pool)?;
        call.input(0)?.like(x.div(&means.reshape(x.shape())?.mul(alpha)?.add(bias)?.pow(beta)?)?)
    })
}

fn quantized_softmax(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(opset) = attributes.int("opset") else { bail!(Unsupported, "no attribute opset") };
    attributes.opset = opset;
    let kernel = along_rows(attributes, Tensor::softmax)?;
    single(move |call| {
        let x = Value::new(ElementType::F32, call.quantized(0, 0)?)?;
        call.output_at(3, call.input(0)?.ty)?.finish(&kernel(&call.on([Some(&x)]))?[0])
    })
}
