//! Runs a Q8 convolution and an ONNX model on Burn's tensors, and checks both against Burn's own floats.

mod bridge;

use anyhow::{Result, ensure};
use bridge::Bridge;
use burn::tensor::{Distribution, Tensor, activation, module, ops::ConvOptions};
use tensor8::{Conv2d, Quant, onnx::Model};

/// `GlobalAveragePool`, `Flatten` and `Softmax`, from `features` to `scores`.
const HEAD: &[u8] = include_bytes!("head.onnx");

fn main() -> Result<()> {
    let bridge = Bridge::new()?;
    println!("{} on the {} path", bridge.tensor8.adapter_name(), bridge.tensor8.path());
    let random = |shape| Tensor::<4>::random(shape, Distribution::Uniform(-1.0, 1.0), &bridge.burn);
    let (images, filters) = (random([2, 3, 17, 17]), random([8, 3, 3, 3]));

    // The quantized weights are tensor8's own, and outlive the call.
    let mut weights = None;
    bridge.apply::<4, 4>(filters.clone(), |filters| {
        Ok(weights.insert(filters.quantize_per_channel()?).clone())
    })?;
    let weights = weights.expect("the function has run");
    let features: Tensor<4> = bridge.apply(images.clone(), |x| {
        x.quantize(Quant::i8(1.0 / 127.0, 0))?.conv2d(&weights, &Conv2d::new().relu())
    })?;
    let exact =
        activation::relu(module::conv2d(images, filters, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1)));
    check("The Q8 convolution", features.clone(), exact, 0.08)?;

    let model = Model::from_bytes(&bridge.tensor8, HEAD)?;
    let scores: Tensor<2> =
        bridge.apply(features.clone(), |x| Ok(model.run([("features", x)])?[0].clone()))?;
    check(
        "The ONNX model",
        scores,
        activation::softmax(features.reshape([2, 8, -1]).mean_dim(2).reshape([2, 8]), 1),
        1e-5,
    )
}

fn check<const RANK: usize>(
    what: &str,
    found: Tensor<RANK>,
    expected: Tensor<RANK>,
    most: f32,
) -> Result<()> {
    let error: f32 = (found - expected).abs().max().into_scalar();
    ensure!(error <= most, "{what} is {error:e} from Burn's result, and may be {most:e}");
    println!("{what} is within {error:.1e} of Burn's result.");
    Ok(())
}
