//! Measures what quantization has cost.

use std::fmt;

use super::{calibrate::Samples, layer::Layer};
use crate::{Tensor, error::Result, onnx::model::Model};

/// The layers are compared on about this many samples, since all of their results are in memory at once.
const LAYER_SAMPLES: usize = 8;
const LAYERS_SHOWN: usize = 5;

/// The outcome of [`Quantizer::write`](super::Quantizer::write). It prints as a short summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeReport {
    /// The size of the float model, with its external data.
    pub float_bytes: u64,
    /// The size of the file that was written.
    pub quantized_bytes: u64,
    /// How many layers have quantized weights.
    pub quantized_layers: usize,
    /// How far each output moved, over all samples.
    pub outputs: Vec<Deviation>,
    /// The error that each layer makes by itself, from the float model's input to it. The largest is first.
    pub layers: Vec<Deviation>,
}

/// How far quantized values are from float ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deviation {
    /// The name of the output or the node.
    pub name: String,
    /// The root mean square of the differences, over that of the float values. It is NaN if the shapes differed.
    pub relative: f64,
    /// The largest difference.
    pub largest: f64,
}

impl QuantizeReport {
    pub(super) fn new([float_bytes, quantized_bytes]: [u64; 2], quantized_layers: usize) -> Self {
        Self { float_bytes, quantized_bytes, quantized_layers, outputs: Vec::new(), layers: Vec::new() }
    }

    pub(super) fn compare_outputs(
        &mut self,
        [float, quantized]: [&Model; 2],
        samples: &mut Samples<'_>,
    ) -> Result<()> {
        let names = float.outputs().iter().map(|port| port.name.as_str());
        self.outputs = compare(names, samples, 1, |inputs| {
            let (exact, rounded) =
                (float.run(inputs.iter().copied())?, quantized.run(inputs.iter().copied())?);
            Ok(exact.iter().zip(&*rounded).flat_map(|(a, b)| [a.clone(), b.clone()]).collect())
        })?;
        Ok(())
    }

    /// The outputs of `probe` are the float and the quantized result of each layer.
    pub(super) fn compare_layers(
        &mut self,
        layers: &[Layer<'_>],
        probe: &Model,
        samples: &mut Samples<'_>,
    ) -> Result<()> {
        let (names, stride) =
            (layers.iter().map(|layer| layer.node.label()), samples.count.div_ceil(LAYER_SAMPLES));
        self.layers =
            compare(names, samples, stride, |inputs| Ok(probe.run(inputs.iter().copied())?.to_vec()))?;
        self.layers.sort_by(|a, b| b.relative.total_cmp(&a.relative));
        Ok(())
    }
}

/// `pairs` gives a float and a quantized tensor for each name.
fn compare<'a>(
    names: impl Iterator<Item = &'a str>,
    samples: &mut Samples<'_>,
    stride: usize,
    pairs: impl Fn(&[(&str, &Tensor)]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Deviation>> {
    // The squared differences, the squared float values, and the largest difference.
    let mut totals = Vec::from_iter(names.map(|name| (name, [0f64; 3])));
    samples.visit(stride, |inputs| {
        for (pair, (_, [errors, squares, largest])) in pairs(inputs)?.chunks(2).zip(&mut totals) {
            if pair[0].shape() != pair[1].shape() {
                *errors = f64::NAN;
            } else if !pair[0].shape().contains(&0) {
                let (exact, rounded) = (pair[0].cast(crate::DType::F32)?, pair[1].cast(crate::DType::F32)?);
                let error = exact.sub(&rounded)?.abs()?;
                let sums = [error.mul(&error)?.sum(..)?, exact.mul(&exact)?.sum(..)?, error.max(..)?];
                let sums = sums.iter().map(|sum| sum.reshape([1])).collect::<Result<Vec<_>>>()?;
                let sums: Vec<f32> = Tensor::concat(&sums, 0)?.to_vec()?;
                (*errors, *squares, *largest) = (
                    *errors + f64::from(sums[0]),
                    *squares + f64::from(sums[1]),
                    largest.max(sums[2].into()),
                );
            }
        }
        Ok(())
    })?;
    let deviation = |(name, [errors, squares, largest]): (&str, [f64; 3])| Deviation {
        name: name.to_owned(),
        relative: (errors / squares.max(f64::MIN_POSITIVE)).sqrt(),
        largest,
    };
    Ok(totals.into_iter().map(deviation).collect())
}

impl fmt::Display for QuantizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = [self.float_bytes, self.quantized_bytes].map(|bytes| bytes as f64 / 1e6);
        write!(f, "Size: {before:.2} MB to {after:.2} MB, with {} layers quantized", self.quantized_layers)?;
        let worst = &self.layers[..self.layers.len().min(LAYERS_SHOWN)];
        for (title, deviations) in [("Outputs moved by", &self.outputs[..]), ("Layers that lose most", worst)]
        {
            if !deviations.is_empty() {
                write!(f, "\n{title} (relative RMS error, largest difference):")?;
            }
            for Deviation { name, relative, largest } in deviations {
                write!(f, "\n  {:6.2}%  {largest:9.2e}  {}", 100.0 * relative, name.escape_debug())?;
            }
        }
        Ok(())
    }
}
