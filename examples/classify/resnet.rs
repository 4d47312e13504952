//! ResNet as timm names its layers. One function runs it in f32 and in int8: the tensors make the difference.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context as _, Result};
use tensor8::{Addition, Calibrator, Conv2d, DType, Device, Linear, Pool2d, Quant, Safetensors, Tensor};

const BATCH_NORM_EPSILON: f32 = 1e-5;
/// The metadata key and the version of a saved model.
const FORMAT: (&str, &str) = ("classify.format", "1");

/// Holds `NAME.weight` and `NAME.bias` for each layer. An int8 model also has `NAME.output` for each
/// activation: an empty tensor that carries its quantization.
pub struct ResNet {
    tensors: BTreeMap<String, Tensor>,
}

/// Sees each activation that an int8 model quantizes.
type Observer<'a> = &'a mut dyn FnMut(&str, &Tensor) -> tensor8::Result<()>;

impl ResNet {
    /// An f32 model whose batch norms are folded already.
    pub fn from_tensors(tensors: BTreeMap<String, Tensor>) -> Self {
        Self { tensors }
    }

    /// The f32 model, with each batch norm folded into the convolution before it.
    pub fn from_timm(device: &Device, file: &Safetensors) -> Result<Self> {
        let floats = |name: &str| file.tensor(device, name)?.cast(DType::F32);
        let mut tensors = BTreeMap::new();
        for name in ["fc.weight", "fc.bias"] {
            tensors
                .insert(name.to_owned(), floats(name).context("these are not the weights of a timm ResNet")?);
        }
        for norm in file.names().iter().filter_map(|name| name.strip_suffix(".running_var")) {
            let conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0");
            let weights = floats(&format!("{conv}.weight"))?;
            let parts = ["weight", "bias", "running_mean", "running_var"]
                .map(|part| floats(&format!("{norm}.{part}"))?.to_vec::<f32>());
            let [gain, shift, mean, variance] = parts;
            let (gain, shift, mean, variance) = (gain?, shift?, mean?, variance?);
            let (mut folded, channels) = (weights.to_vec::<f32>()?, gain.len());
            anyhow::ensure!(
                weights.shape().len() == 4
                    && !folded.is_empty()
                    && [weights.shape()[0], shift.len(), mean.len(), variance.len()] == [channels; 4],
                "{norm} does not fit {conv}, whose weights have shape {:?}",
                weights.shape()
            );

            let (depth, mut bias) = (folded.len() / channels, Vec::new());
            for (channel, filter) in folded.chunks_mut(depth).enumerate() {
                let scale = gain[channel] / (variance[channel] + BATCH_NORM_EPSILON).sqrt();
                filter.iter_mut().for_each(|weight| *weight *= scale);
                bias.push(shift[channel] - mean[channel] * scale);
            }
            tensors.insert(format!("{conv}.weight"), Tensor::from_slice(device, &folded, weights.shape())?);
            tensors.insert(format!("{conv}.bias"), Tensor::from_slice(device, &bias, [channels])?);
        }
        Ok(Self::from_tensors(tensors))
    }

    /// The int8 model whose activations cover what this one computes on `batches`.
    pub fn quantize(&self, device: &Device, batches: impl Iterator<Item = Result<Tensor>>) -> Result<Self> {
        let mut ranges: BTreeMap<String, Calibrator> = BTreeMap::new();
        for batch in batches {
            self.forward(&batch?, &mut |name, y| ranges.entry(name.to_owned()).or_default().observe(y))?;
            // Or the batches of a large folder would all wait on the device at once.
            device.synchronize()?;
        }

        let mut model = Self { tensors: self.tensors.clone() };
        for (_, weights) in model.tensors.iter_mut().filter(|(name, _)| name.ends_with(".weight")) {
            *weights = weights.quantize_per_channel()?;
        }
        for (name, range) in ranges {
            let carrier = Tensor::from_slice::<i8>(device, &[], [0])?.with_quant(range.quant(DType::I8)?)?;
            model.tensors.insert(format!("{name}.output"), carrier);
        }

        // With an integer bias a logit is one product, and has the same bits on every device.
        let scales =
            |name: &str| Ok::<_, anyhow::Error>(model.get(name)?.quant().context("not quantized")?.scales()?);
        let input_scale = scales("pool.output")?[0];
        let units: Vec<f32> = scales("fc.weight")?.iter().map(|scale| input_scale * scale).collect();
        let bias =
            model.get("fc.bias")?.quantize(Quant::per_axis(DType::I32, 0, &units, &vec![0; units.len()]))?;
        model.tensors.insert("fc.bias".to_owned(), bias.without_quant()?);
        Ok(model)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(Safetensors::save(path, &self.tensors, [FORMAT])?)
    }

    /// The model in `file`, if [`save`](Self::save) wrote it.
    pub fn from_saved(device: &Device, file: &Safetensors) -> Result<Option<Self>> {
        let Some(version) = file.metadata(FORMAT.0) else { return Ok(None) };
        anyhow::ensure!(
            version == FORMAT.1,
            "the model has format {version:?}, and this program reads {}",
            FORMAT.1
        );
        let load = |name: String| file.tensor(device, &name).map(|tensor| (name, tensor));
        Ok(Some(Self { tensors: file.names().into_iter().map(load).collect::<Result<_, _>>()? }))
    }

    /// From normalized `[photos, 3, height, width]` to `[photos, classes]`, both f32.
    pub fn logits(&self, photos: &Tensor) -> Result<Tensor> {
        Ok(self.logits_and_features(photos)?.0)
    }

    /// Also what the last stage finds in each part of a photo: `[photos, channels, height / 32, width / 32]`.
    pub fn logits_and_features(&self, photos: &Tensor) -> Result<(Tensor, Tensor)> {
        self.forward(photos, &mut |_, _| Ok(()))
    }

    fn forward(&self, photos: &Tensor, observe: Observer<'_>) -> Result<(Tensor, Tensor)> {
        let x = self.encode("input", photos, observe)?;
        let x = self.conv("conv1", &x, Conv2d::new().stride(2).relu(), observe)?;
        let mut x = x.max_pool2d(&Pool2d::new(3).stride(2).padding(1))?;
        for stage in 1..=4 {
            let blocks = (0..).map(|index| format!("layer{stage}.{index}"));
            for (index, block) in blocks.take_while(|block| self.has(&format!("{block}.conv1"))).enumerate() {
                x = self.block(&block, &x, if stage > 1 && index == 0 { 2 } else { 1 }, observe)?;
            }
        }
        let pooled = self.encode("pool", &x.mean([2, 3])?, observe)?;
        Ok((pooled.linear(self.get("fc.weight")?, &Linear::new().bias(self.get("fc.bias")?))?, x))
    }

    fn block(&self, name: &str, x: &Tensor, stride: usize, observe: Observer<'_>) -> Result<Tensor> {
        // The first 3x3 convolution takes the stride. Deeper ResNets have a 1x1 before it.
        let strides: &[usize] =
            if self.has(&format!("{name}.conv3")) { &[1, stride, 1] } else { &[stride, 1] };
        let mut y = x.clone();
        for (number, &stride) in (1..).zip(strides) {
            let conv = Conv2d::new().stride(stride);
            y = self.conv(
                &format!("{name}.conv{number}"),
                &y,
                if number < strides.len() { conv.relu() } else { conv },
                observe,
            )?;
        }
        let downsample = format!("{name}.downsample.0");
        let shortcut = if self.has(&downsample) {
            self.conv(&downsample, x, Conv2d::new().stride(stride), observe)?
        } else {
            x.clone()
        };

        let sum = y.add_with(
            &shortcut,
            &self.quant(name).into_iter().fold(Addition::new().relu(), Addition::output),
        )?;
        observe(name, &sum)?;
        Ok(sum)
    }

    fn conv(&self, name: &str, x: &Tensor, conv: Conv2d, observe: Observer<'_>) -> Result<Tensor> {
        let weights = self.get(&format!("{name}.weight"))?;
        let conv = conv
            .padding(weights.shape().last().map_or(0, |size| size / 2))
            .bias(self.get(&format!("{name}.bias"))?);
        let y = x
            .conv2d(weights, &self.quant(name).into_iter().fold(conv, Conv2d::output))
            .context(name.to_owned())?;
        observe(name, &y)?;
        Ok(y.named(name))
    }

    /// Quantizes floats on their way into an int8 layer.
    fn encode(&self, name: &str, x: &Tensor, observe: Observer<'_>) -> Result<Tensor> {
        observe(name, x)?;
        Ok(self.quant(name).map_or(Ok(x.clone()), |quant| x.quantize(quant))?)
    }

    fn quant(&self, activation: &str) -> Option<Quant> {
        self.tensors.get(&format!("{activation}.output"))?.quant()
    }

    fn has(&self, layer: &str) -> bool {
        self.tensors.contains_key(&format!("{layer}.weight"))
    }

    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.tensors.get(name).with_context(|| format!("the model has no tensor {name:?}"))
    }
}
