//! Hooks for this repository's tests and tools. None of this is API: it changes without notice.

mod catalogue;

use std::{collections::HashSet, fmt};

pub use catalogue::{Shader, Source, shaders};

use crate::{
    Conv, Device, DeviceBuilder, Result, Tensor,
    kernel::{
        self,
        conv::choice::{self, Algorithm, Choice, Plan, Problem},
    },
    op::window::Mode,
};

/// Fills every new buffer with junk, and makes a read fail if a kernel wrote past the buffer's end.
pub fn poisoned(mut builder: DeviceBuilder) -> DeviceBuilder {
    builder.options.poison = true;
    builder
}

/// Lowers the device's limit on push constants.
pub fn limit_push_constants(mut builder: DeviceBuilder, bytes: u32) -> DeviceBuilder {
    builder.options.push_constant_bytes = Some(bytes);
    builder
}

/// Destroys the wgpu device, as if it had been lost.
pub fn destroy(device: &Device) {
    device.gpu.destroy();
}

/// The pipelines that the device has compiled.
pub fn pipeline_count(device: &Device) -> usize {
    device.gpu.compiled().len()
}

/// Variants that the device has compiled, but that [`shaders`] would miss.
pub fn unlisted_variants(device: &Device) -> Vec<String> {
    let listed: HashSet<_> = kernel::variants(&device.gpu.caps).into_iter().collect();
    device
        .gpu
        .compiled()
        .iter()
        .filter(|variant| !listed.contains(variant))
        .map(ToString::to_string)
        .collect()
}

/// The largest buffer that the device can bind.
pub fn binding_bytes(device: &Device) -> u64 {
    device.gpu.caps.binding_bytes
}

/// One way to run a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvPlan(Plan);

impl ConvPlan {
    /// Every kernel that can run this convolution, which must be valid.
    pub fn all<const N: usize>(
        x: &Tensor,
        weights: &Tensor,
        conv: &Conv<N>,
        transposed: bool,
    ) -> Result<Vec<Self>> {
        let shape = conv.shape(x, weights, if transposed { Mode::Transposed } else { Mode::Floor })?;
        let problem = Problem { shape: &shape, bytes: x.dtype().is_byte() && weights.dtype().is_byte() };
        let caps = &x.device().gpu.caps;
        let plan = |algorithm: Algorithm| {
            Self(Plan { algorithm, splits: algorithm.least_splits(caps, problem), explicit: false })
        };
        Ok(choice::candidates(caps, problem).into_iter().map(plan).collect())
    }

    /// The same kernel, with each sum split at least this many ways.
    pub fn split(self, splits: usize) -> Self {
        Self(Plan { splits: splits.max(self.0.splits), ..self.0 })
    }

    /// Pixels, channels and 16-byte chunks in the kernel's tile, if it has one.
    pub fn tile(self) -> Option<[usize; 3]> {
        self.0.algorithm.tile()
    }

    /// Makes `conv` run this way.
    pub fn force<const N: usize>(self, mut conv: Conv<N>) -> Conv<N> {
        conv.choice = Choice::Forced(self.0);
        conv
    }
}

impl fmt::Display for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.algorithm)?;
        if self.0.splits > 1 { write!(f, " split {}", self.0.splits) } else { Ok(()) }
    }
}
