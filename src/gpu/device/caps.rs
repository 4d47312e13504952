//! What a device can do, as plain data that the choice of kernels reads.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, bail, during};

/// A tier of shaders. Integer results are the same bytes on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ShaderPath {
    /// WGSL within WebGPU's default limits, with no optional features.
    Portable,
    /// WGSL with push constants and the adapter's own limits, on Vulkan 1.3 with subgroups, and on Vulkan and Metal with matrix units.
    Wgsl,
    /// As [`ShaderPath::Wgsl`], with convolutions and matrix products in SPIR-V, on matrix units where there are any. Vulkan only.
    Native,
}

impl fmt::Display for ShaderPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Wgsl => "wgsl",
            Self::Native => "native",
        })
    }
}

impl FromStr for ShaderPath {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        during("ShaderPath::from_str", || match name.trim().to_ascii_lowercase().as_str() {
            "portable" => Ok(Self::Portable),
            "wgsl" => Ok(Self::Wgsl),
            "native" => Ok(Self::Native),
            _ => bail!(InvalidArgument, "{name:?} is not a path; choose portable, wgsl or native"),
        })
    }
}

/// A device's matrix instruction: a subgroup multiplies `m` rows of `k` bytes by `n` such columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixUnits {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// The driver may pick any subgroup size from the smallest to the largest.
    pub smallest_subgroup: u32,
    pub largest_subgroup: u32,
}

/// The square matrices of `f16` into `f32` that WGSL can multiply on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WgslMatrices {
    pub side: u32,
    pub largest_subgroup: u32,
    /// Whether a matrix can be loaded from an array of vectors.
    pub loads_vectors: bool,
}

/// What a Vulkan driver reports beyond wgpu's features, less what it only emulates. Other backends leave it at its
/// default.
#[derive(Default)]
pub(super) struct Hardware {
    pub packed_dot: bool,
    /// Whether every lane of a subgroup is active, which SPIR-V 1.6 promises and WGSL does not.
    pub full_subgroups: bool,
    pub matrix: Option<MatrixUnits>,
    pub half_matrix: Option<MatrixUnits>,
    pub half_sums: bool,
    pub wgsl_matrices: Option<WgslMatrices>,
    pub multiprocessors: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caps {
    pub path: ShaderPath,
    /// Whether SPIR-V on packed dot products can run.
    pub packed_dot: bool,
    /// For `i8` into `i32`, and for `f16` into `f32`.
    pub matrix: Option<MatrixUnits>,
    pub half_matrix: Option<MatrixUnits>,
    /// Whether the sums of `half_matrix` can be `f16` too.
    pub half_sums: bool,
    pub wgsl_matrices: Option<WgslMatrices>,
    /// Whether there are subgroup operations, on subgroups that are always full.
    pub subgroups: bool,
    /// Whether a CPU emulates the device.
    pub software: bool,
    /// The count of multiprocessors or compute units. A guess, where the driver does not report it.
    pub multiprocessors: u32,
    pub push_constant_bytes: u32,
    pub workgroup_threads: u32,
    pub workgroup_bytes: u32,
    pub workgroups_per_axis: u32,
    /// The largest storage binding, and the largest buffer.
    pub binding_bytes: u64,
    pub buffer_bytes: u64,
    /// The most work in one submission, as `Step::work` counts it.
    pub work_budget: u64,
}

impl Caps {
    pub fn check_bindable(&self, bytes: u64) -> Result<()> {
        let limit = self.binding_bytes;
        if bytes > limit {
            bail!(Limit, "a kernel would need {bytes} bytes at once, and this device can bind {limit}");
        }
        Ok(())
    }
}
