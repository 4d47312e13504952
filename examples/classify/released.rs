//! A test of a model that a release saved.

use anyhow::{Context as _, Result};
use tensor8::{Device, Safetensors, Tensor};

use crate::resnet::ResNet;

/// Commit a2adb0b wrote the file, and computed these logits from it.
#[test]
fn format_1_opens_and_gives_the_same_logits() -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/classify.format-1.safetensors");
    let device = Device::builder().no_cache().open()?;
    let model = ResNet::from_saved(&device, &Safetensors::open(path)?)?.context("not a saved model")?;
    let pixels = Vec::from_iter((0..3 * 32 * 32).map(|index| (index % 23) as f32 / 8.0 - 1.0));
    let logits = model.logits(&Tensor::from_slice(&device, &pixels, [1, 3, 32, 32])?)?;
    assert_eq!(logits.to_vec::<f32>()?, [0.30313712, 1.0115602, 1.2808342, -2.2018416, 0.57799745]);
    Ok(())
}
