//! What a convolution and a matrix product each do in their own way.

use std::sync::Arc;

use super::{
    algorithm::{Algorithm, Plan},
    dispatch::Destination,
    operands::Operands,
    problem::Problem,
    shaders::Kernels,
};
use crate::{dtype::DType, error::Result, gpu::Stream};

/// Where a layer's operands lie.
pub(in crate::kernel) trait Geometry {
    fn kernels(&self) -> &'static Kernels;

    /// The sizes, for an input and weights of these types.
    fn problem(&self, types: [DType; 2]) -> Problem;

    /// All else about the geometry that a kernel's speed depends on.
    fn describe(&self) -> String;

    /// Prepares the operands for a plan, and dispatches it. Returns the name of the kernel.
    fn multiply(
        &self,
        stream: &Stream,
        operands: &Operands<'_>,
        plan: Plan,
        y: &Destination,
    ) -> Result<Arc<str>>;

    /// The bytes that `algorithm` gives on a small layer of this kind, and those that the plainest WGSL kernel gives.
    fn self_test(&self, stream: &Stream, algorithm: Algorithm, dtype: DType) -> Result<[Vec<u8>; 2]>;
}
