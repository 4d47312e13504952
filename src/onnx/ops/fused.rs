//! The layers into which ONNX Runtime's optimizer fuses an activation.

use super::{
    Kernel, Operator, conv, matmul,
    operator::{op, single},
};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::attributes::Attributes,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("FusedConv", |attributes| fused(conv::float(attributes, false)?, attributes)).microsoft(),
    op("FusedGemm", |attributes| fused(matmul::gemm(attributes)?, attributes)).microsoft(),
];

/// A fourth input is added ahead of the activation.
fn fused(layer: Kernel, attributes: &mut Attributes) -> Result<Kernel> {
    let listed = attributes.floats("activation_params").unwrap_or_default();
    let [a, b] = [(0, "activation_alpha"), (1, "activation_beta")]
        .map(|(at, name)| attributes.float(name).or(listed.get(at).copied()));
    let activate: fn(&Tensor, Option<f32>, Option<f32>) -> Result<Tensor> =
        match attributes.text("activation").as_deref() {
            None => |x, _, _| Ok(x.clone()),
            Some("Relu") => |x, _, _| x.relu(),
            Some("Tanh") => |x, _, _| x.tanh(),
            Some("Sigmoid") => |x, _, _| x.sigmoid(),
            Some("HardSwish") => |x, _, _| x.hard_swish(),
            Some("LeakyRelu") => |x, a, _| x.leaky_relu(a.unwrap_or(0.01)),
            Some("HardSigmoid") => |x, a, b| x.hard_sigmoid(a.unwrap_or(0.2), b.unwrap_or(0.5)),
            Some("Clip") => |x, a, b| x.clamp(a.unwrap_or(f32::MIN), b.unwrap_or(f32::MAX)),
            Some(name) => bail!(Unsupported, "attribute activation = {name:?}"),
        };
    single(move |call| {
        let y = layer(&call.on((0..3).map(|position| call.optional(position))))?.remove(0);
        let sum = call.optional(3).map_or_else(|| y.tensor(), |addend| y.tensor()?.add(&addend.tensor()?))?;
        y.like(activate(&sum, a, b)?)
    })
}
