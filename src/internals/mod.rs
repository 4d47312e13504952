//! Hooks for this repository's tests and tools. None of this is API: it changes without notice.

mod catalogue;
mod hooks;

use std::{collections::HashSet, fmt};

pub use catalogue::{Shader, Source, shaders};
pub use hooks::TestHooks;

use crate::{
    Conv, Device, Linear, Program, Result, Tensor,
    kernel::{
        self,
        gemm::{
            algorithm::{Algorithm, Plan},
            choice,
            problem::Problem,
        },
        matmul::Product,
    },
    op::{layer::Choice, view::View, window::Mode},
    shape::Shape,
};

/// Destroys the wgpu device, as if it had been lost.
pub fn destroy(device: &Device) -> Result<()> {
    device.gpu.context.handles().map(|(raw, _)| raw.destroy())
}

/// How often the device has submitted work.
pub fn submissions(device: &Device) -> u64 {
    device.gpu.queue.counts()[0]
}

/// How often the host has waited for work that was not yet done.
pub fn waits(device: &Device) -> u64 {
    device.gpu.queue.counts()[1]
}

/// How many submissions were unfinished after the last one.
pub fn submissions_in_flight(device: &Device) -> usize {
    device.gpu.queue.submissions_in_flight()
}

/// The size of the staging buffers that are kept for reuse.
pub fn staging_bytes(device: &Device) -> u64 {
    device.gpu.memory.staging_bytes()
}

/// Waits until the next run of every program that has run twice is encoded. Returns how many command buffers have
/// been submitted that were encoded ahead.
pub fn finish_encoding_ahead(device: &Device) -> u64 {
    device.gpu.replayer.wait_for_encoders()
}

/// How many generic pipelines the device holds, and how many specialized ones.
pub fn pipeline_counts(device: &Device) -> [usize; 2] {
    let contents = device.gpu.pipelines.contents();
    let count = |generic: bool| {
        contents.iter().filter(|(key, ready)| *ready && key.fixed.is_empty() == generic).count()
    };
    [true, false].map(count)
}

/// The pipelines in the device's cache, compiled or not.
pub fn pipeline_slots(device: &Device) -> usize {
    device.gpu.pipelines.contents().len()
}

/// How many pipelines the device has compiled on other threads.
pub fn specialized_in_background(device: &Device) -> u64 {
    device.gpu.pipelines.generation()
}

/// The operation of each dispatch of a program, as its profile would give it.
pub fn operations<O>(program: &Program<O>) -> Vec<String> {
    program.executable.work.iter().map(|work| work.operation.clone()).collect()
}

/// Whether the device started from a pipeline cache on disk.
pub fn cache_was_loaded(device: &Device) -> bool {
    device.gpu.pipelines.cache_was_loaded()
}

/// The shapes of each dispatch, likewise.
pub fn shapes<O>(program: &Program<O>) -> Vec<String> {
    program.executable.work.iter().map(|work| work.shapes.clone()).collect()
}

/// The table of operators in `docs/onnx.md`.
#[cfg(feature = "onnx")]
pub fn onnx_operators() -> String {
    crate::onnx::ops::table()
}

/// The program that a model runs for these inputs.
#[cfg(feature = "onnx")]
pub fn onnx_program(model: &crate::onnx::Model, inputs: &[(&str, &Tensor)]) -> Result<Program<Vec<Tensor>>> {
    model.largest_invocation(inputs.iter().copied()).map(|invocation| invocation.program)
}

/// Whether that program serves a bucket of lengths.
#[cfg(feature = "onnx")]
pub fn onnx_is_padded(model: &crate::onnx::Model, inputs: &[(&str, &Tensor)]) -> Result<bool> {
    model.largest_invocation(inputs.iter().copied()).map(|invocation| invocation.is_padded)
}

/// How many bind groups over its own buffers the device has made.
pub fn bind_groups_made(device: &Device) -> u64 {
    device.gpu.memory.bind_groups_made()
}

/// Variants that the device has compiled, but that [`shaders`] would miss.
pub fn unlisted_variants(device: &Device) -> Vec<String> {
    let listed: HashSet<_> = kernel::variants::all(&device.gpu.caps).into_iter().collect();
    let compiled = device.gpu.pipelines.contents().into_iter().map(|(key, _)| key.variant);
    compiled
        .filter(|variant| !listed.contains(variant) && variant.kernel.name != "custom")
        .map(|variant| variant.to_string())
        .collect()
}

/// Whether WGSL kernels can use matrix units on the device.
pub fn has_wgsl_matrices(device: &Device) -> bool {
    device.gpu.caps.wgsl_matrices.is_some()
}

/// Whether the SPIR-V attention kernel passes the driver self-test, or `None` if the device cannot run it. A CPU adapter runs
/// it only here.
pub fn attention_self_test(device: &Device) -> Result<Option<bool>> {
    kernel::attention::spirv_self_test(&crate::gpu::Stream::new(&device.gpu, crate::gpu::Mode::Now))
}

/// The largest buffer that the device can bind.
pub fn binding_bytes(device: &Device) -> u64 {
    device.gpu.caps.binding_bytes
}

/// One way to run a convolution or a matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerPlan {
    algorithm: Algorithm,
    candidate: usize,
    splits: usize,
}

impl LayerPlan {
    /// Every kernel that can run this convolution, which must be valid.
    pub fn all<const N: usize>(
        x: &Tensor,
        weights: &Tensor,
        conv: &Conv<N>,
        transposed: bool,
    ) -> Result<Vec<Self>> {
        let shape = conv.shape(x, weights, if transposed { Mode::Transposed } else { Mode::Floor })?;
        Ok(Self::for_problem(x, &kernel::conv::problem(&shape, [x.dtype(), weights.dtype()])))
    }

    /// Every kernel that can multiply `a` by `b`, which is no vector.
    pub fn all_for_product(a: &Tensor, b: &Tensor) -> Result<Vec<Self>> {
        let size = |from_end: usize| b.shape()[b.shape().len() - from_end];
        let views =
            [Shape::new([1, size(2)])?, Shape::new([size(1), size(2)])?].map(|shape| View::whole(&shape));
        Ok(Self::for_problem(a, &Product::new(views).sizes([a.dtype(), b.dtype()])))
    }

    fn for_problem(x: &Tensor, problem: &Problem) -> Vec<Self> {
        let caps = &x.device().gpu.caps;
        let plan = |(candidate, algorithm): (usize, Algorithm)| Self {
            algorithm,
            candidate,
            splits: algorithm.least_splits(caps, problem),
        };
        choice::candidates(caps, problem).into_iter().enumerate().map(plan).collect()
    }

    /// The same kernel, with each sum split at least this many ways.
    pub fn split(self, splits: usize) -> Self {
        Self { splits: splits.max(self.splits), ..self }
    }

    /// Rows, channels and 16-byte chunks in the kernel's tile, if it has one.
    pub fn tile(self) -> Option<[usize; 3]> {
        self.algorithm.tile()
    }

    /// Makes `conv` run this way.
    pub fn force<const N: usize>(self, mut conv: Conv<N>) -> Conv<N> {
        conv.choice = Choice::Forced { candidate: self.candidate, splits: self.splits };
        conv
    }

    /// Makes a matrix product run this way.
    pub fn force_product(self, mut options: Linear) -> Linear {
        options.choice = Choice::Forced { candidate: self.candidate, splits: self.splits };
        options
    }
}

impl fmt::Display for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plan { algorithm: self.algorithm, splits: self.splits }.fmt(f)
    }
}

/// A copy of a SPIR-V module with one specialization constant set.
pub fn specialize_spirv(module: &[u8], name: &str, value: u32) -> Result<Vec<u32>> {
    crate::gpu::shader::spirv::specialize(module, &[(name.to_owned(), value)])
}
