//! A run of a user's own shader.

use std::sync::Arc;

use crate::{dtype::DType, shape::Shape};

/// A complete WGSL module whose entry point is `main`. It reads its first bindings, and updates the others.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub name: String,
    pub source: String,
    pub inputs: usize,
    pub outputs: usize,
}

/// The operands are the module's inputs, and the results its outputs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Custom {
    pub module: Arc<Module>,
    pub results: Vec<(DType, Shape)>,
    pub workgroups: [u32; 3],
}
