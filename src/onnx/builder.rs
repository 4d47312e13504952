//! Options for loading a model.

use std::{fmt, path::Path, sync::Arc};

use super::{
    custom::{Failure, Node},
    graph::Options,
    model::Model,
    parse::{parse, read},
    proto,
};
use crate::{
    Device, Tensor,
    error::{Result, during},
};

/// Options for loading a [`Model`].
#[derive(Clone, Default)]
#[must_use]
pub struct ModelBuilder {
    options: Options,
}

impl Model {
    /// Starts from the options of [`load`](Self::load).
    pub fn builder() -> ModelBuilder {
        ModelBuilder::default()
    }
}

impl ModelBuilder {
    /// Whether convolutions and matrix products with constant `f32` weights multiply in `f16`, and so on matrix units.
    /// Their sums stay `f32`, as does the rest of the model. Their inputs and results must stay within ±65,504.
    pub fn narrow_to_f16(mut self, narrow: bool) -> Self {
        self.options.narrows = narrow;
        self
    }

    /// Implements an operator that tensor8 lacks, with tensor methods and [kernels](crate::Kernel). `domain` is empty for
    /// ONNX's own. Registering an operator that tensor8 has makes the load fail.
    ///
    /// `function` is traced once for each set of shapes, and so cannot read its inputs' values. A quantized result counts
    /// as floats. An `i32` result counts as `int64`, unless an input is `int32`.
    ///
    /// ```no_run
    /// # let device = tensor8::Device::new()?;
    /// let model = tensor8::onnx::Model::builder()
    ///     .operator("com.example", "Scale", |node| {
    ///         let factor = node.float("factor").ok_or("it lacks its factor")?;
    ///         Ok(vec![node.input(0)?.mul(factor)?])
    ///     })
    ///     .load(&device, "model.onnx")?;
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn operator(
        mut self,
        domain: &str,
        name: &str,
        function: impl Fn(&Node<'_>) -> Result<Vec<Tensor>, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.options
            .operators
            .insert((proto::domain(domain).to_owned(), name.to_owned()), Arc::new(function));
        self
    }

    /// As [`Model::load`].
    pub fn load(&self, device: &Device, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        during("Model::load", || Model::new(device, read(path, &self.options)?, Some(path)))
    }

    /// As [`Model::from_bytes`].
    pub fn load_bytes(&self, device: &Device, bytes: impl Into<Vec<u8>>) -> Result<Model> {
        during("Model::from_bytes", || {
            Model::new(device, parse(bytes.into().into(), "the data", &self.options)?, None)
        })
    }
}

impl fmt::Debug for ModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { narrows, operators } = &self.options;
        f.debug_struct("ModelBuilder")
            .field("narrow_to_f16", narrows)
            .field("operators", &operators.keys())
            .finish()
    }
}
