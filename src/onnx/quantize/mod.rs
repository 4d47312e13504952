//! Turns a float model into a quantized one, in standard ONNX.

mod calibrate;
mod draft;
mod histogram;
mod layer;
mod normalization;
mod opset;
mod placement;
mod report;
mod writer;

use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
};

pub use histogram::Ranges;
pub use report::{Deviation, QuantizeReport};
pub use writer::Scheme;

use self::{calibrate::Samples, draft::Draft, layer::Layer};
use super::model::Model;
use crate::{
    Device, Tensor,
    error::{Error, Result, bail, during, ensure},
    platform::file,
};

/// Quantizes an ONNX file with `f32` weights. The result is standard ONNX, which other runtimes run too.
///
/// ```no_run
/// use tensor8::{Device, Tensor, onnx::Quantizer};
///
/// let device = Device::new()?;
/// let photos: Vec<Vec<f32>> = Vec::new(); // A hundred or so, like those that the model will see.
/// let report = Quantizer::load(&device, "resnet18.onnx")?.write("resnet18-int8.onnx", photos.len(), |index| {
///     Tensor::from_slice(&device, &photos[index], [1, 3, 224, 224]).map(|x| vec![("input".to_owned(), x)])
/// })?;
/// println!("{report}");
/// # Ok::<(), tensor8::Error>(())
/// ```
#[must_use]
pub struct Quantizer {
    path: PathBuf,
    model: Model,
    draft: Draft,
    bytes: u64,
    scheme: Scheme,
    ranges: Ranges,
    kept: HashSet<String>,
}

impl Quantizer {
    /// Loads a float model.
    ///
    /// # Errors
    /// As [`Model::load`], and if the model is quantized already.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        during("Quantizer::load", || {
            let model = Model::load(device, path)?;
            let (mut draft, bytes) = Draft::read(device, path)?;
            if let Some(node) = draft.quantized_node() {
                bail!(
                    InvalidArgument,
                    "{} is quantized already: it has the {} node {:?}",
                    path.display(),
                    node.op_type,
                    node.label()
                );
            }
            opset::upgrade(&mut draft);
            normalization::fold(&mut draft);
            let (scheme, ranges, kept) = Default::default();
            Ok(Self { path: path.into(), model, draft, bytes, scheme, ranges, kept })
        })
    }

    /// The float model, whose inputs the samples must fit.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What is quantized, and how. The default is [`Scheme::StaticInt8`].
    pub fn scheme(self, scheme: Scheme) -> Self {
        Self { scheme, ..self }
    }

    /// How [`Scheme::StaticInt8`] picks each activation's range. The default is [`Ranges::MinMax`].
    pub fn ranges(self, ranges: Ranges) -> Self {
        Self { ranges, ..self }
    }

    /// Keeps a node in float. A node without a name goes by that of its first output.
    pub fn keep_float(mut self, node: &str) -> Self {
        self.kept.insert(node.to_owned());
        self
    }

    /// Quantizes the model, and writes it to `output`, whole or not at all.
    ///
    /// `sample` gives the inputs of each of `samples` runs, by name. It is asked for each up to three times, so that
    /// only one is in memory. Other schemes than the static one need none, but their report then has sizes alone.
    ///
    /// # Errors
    /// If a sample does not fit the model or is not finite, if no layer can be quantized, if a node to keep does not
    /// exist, or if the file cannot be written. An error of `sample` is passed on.
    pub fn write<E: From<Error>>(
        &self,
        output: impl AsRef<Path>,
        samples: usize,
        mut sample: impl FnMut(usize) -> Result<Vec<(String, Tensor)>, E>,
    ) -> Result<QuantizeReport, E> {
        let mut failure = None;
        let mut fetch = |index| sample(index).map_err(|error| failure = Some(error)).ok();
        let outcome = during("Quantizer::write", || {
            self.run(output.as_ref(), &mut Samples { count: samples, fetch: &mut fetch })
        });
        failure.map_or_else(|| Ok(outcome?), Err)
    }

    fn run(&self, output: &Path, samples: &mut Samples<'_>) -> Result<QuantizeReport> {
        let Self { draft, scheme, kept, .. } = self;
        let (nodes, path) = (&draft.graph.node, self.path.display());
        for name in kept {
            ensure!(
                nodes.iter().any(|node| node.label() == name),
                "{path} has no node {name:?} to keep in float"
            );
        }
        self.ranges.check()?;
        let layers = nodes.iter().filter(|node| !kept.contains(node.label()));
        let layers = Vec::from_iter(
            layers.filter_map(|node| Layer::find(draft, node)).filter(|layer| scheme.takes(layer)),
        );
        ensure!(!layers.is_empty(), "{path} has no layer with f32 weights that {scheme:?} quantizes");
        layers.iter().try_for_each(|layer| layer.check_finite())?;

        let mut activations = Default::default();
        if *scheme == Scheme::StaticInt8 {
            ensure!(samples.count > 0, "static quantization needs at least one sample");
            activations = calibrate::activations(
                draft,
                &placement::activations(draft, &layers, kept),
                self.ranges,
                samples,
            )?;
        }
        let bytes = writer::quantized(draft, *scheme, &layers, &activations).encode()?;
        let quantized = Model::from_bytes(&draft.device, bytes.clone())?;
        let mut report = QuantizeReport::new([self.bytes, bytes.len() as u64], layers.len());
        if samples.count > 0 {
            report.compare_outputs([&self.model, &quantized], samples)?;
            drop(quantized);
            report.compare_layers(
                &layers,
                &writer::side_by_side(draft, *scheme, &layers, &activations).load()?,
                samples,
            )?;
        }
        file::write_atomically(output, &bytes).map(|()| report)
    }
}

impl fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, scheme, ranges, kept, .. } = self;
        let mut fields = f.debug_struct("Quantizer");
        fields
            .field("path", path)
            .field("scheme", scheme)
            .field("ranges", ranges)
            .field("kept", kept)
            .finish_non_exhaustive()
    }
}
