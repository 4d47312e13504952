//! Hooks for this repository's tests and tools. None of this is API: it changes without notice.

mod catalogue;
mod hooks;

use std::{collections::HashSet, fmt, sync::atomic::Ordering};

pub use catalogue::{Shader, Source, shaders};
pub use hooks::TestHooks;

use crate::{
    Conv, Device, Linear, Program, Result, Tensor,
    kernel::{
        self,
        conv::choice::{self, Algorithm, Plan, Problem},
    },
    op::{
        conv::{Choice, ConvShape},
        window::Mode,
    },
};

/// Destroys the wgpu device, as if it had been lost.
pub fn destroy(device: &Device) {
    device.gpu.destroy();
}

/// How often the device has submitted work.
pub fn submissions(device: &Device) -> u64 {
    device.gpu.submissions()
}

/// How many generic pipelines the device has compiled, and how many specialized ones.
pub fn pipeline_counts(device: &Device) -> [usize; 2] {
    let compiled = device.gpu.pipelines.compiled();
    [false, true].map(|kind| compiled.iter().filter(|(_, specialized)| *specialized == kind).count())
}

/// The pipelines that the device has compiled or means to.
pub fn pipeline_slots(device: &Device) -> usize {
    device.gpu.pipelines.slots()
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
    model.program(inputs.iter().copied()).map(|(program, _)| program)
}

/// The bind groups that a program's runs have made.
pub fn bind_groups_made<O>(program: &Program<O>) -> u64 {
    program.executable.replay.groups_made.load(Ordering::Relaxed)
}

/// Variants that the device has compiled, but that [`shaders`] would miss.
pub fn unlisted_variants(device: &Device) -> Vec<String> {
    let listed: HashSet<_> = kernel::variants(&device.gpu.caps).into_iter().collect();
    let compiled = device.gpu.pipelines.compiled().into_iter().map(|(variant, _)| variant);
    compiled.filter(|variant| !listed.contains(variant)).map(|variant| variant.to_string()).collect()
}

/// The largest buffer that the device can bind.
pub fn binding_bytes(device: &Device) -> u64 {
    device.gpu.caps.binding_bytes
}

/// One way to run a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvPlan {
    algorithm: Algorithm,
    candidate: usize,
    splits: usize,
}

impl ConvPlan {
    /// Every kernel that can run this convolution, which must be valid.
    pub fn all<const N: usize>(
        x: &Tensor,
        weights: &Tensor,
        conv: &Conv<N>,
        transposed: bool,
    ) -> Result<Vec<Self>> {
        Ok(Self::for_shape(
            x,
            weights,
            &conv.shape(x, weights, if transposed { Mode::Transposed } else { Mode::Floor })?,
        ))
    }

    /// Every kernel that can multiply `a` by a batch of several matrices `b`.
    pub fn all_for_batches(a: &Tensor, b: &Tensor) -> Result<Vec<Self>> {
        let size = |from_end: usize| b.shape()[b.shape().len() - from_end];
        Ok(Self::for_shape(
            a,
            b,
            &ConvShape { matrices: 2, ..ConvShape::product(2, size(2), size(1), false)? },
        ))
    }

    fn for_shape(x: &Tensor, weights: &Tensor, shape: &ConvShape) -> Vec<Self> {
        let (problem, caps) = (Problem::new(shape, x.dtype(), weights.dtype()), &x.device().gpu.caps);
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

    /// Pixels, channels and 16-byte chunks in the kernel's tile, if it has one.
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

impl fmt::Display for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plan { algorithm: self.algorithm, splits: self.splits, explicit: false }.fmt(f)
    }
}

/// A copy of a SPIR-V module with one specialization constant set.
pub fn specialize_spirv(module: &[u8], name: &str, value: u32) -> Result<Vec<u32>> {
    crate::gpu::native::spirv::specialize(module, &[(name.to_owned(), value)])
}
