//! The convolution kernels and their variants.

use super::filter;
use crate::{
    gpu::{
        Caps,
        params::params,
        shader::{Kernel, Variant, wgsl},
    },
    kernel::{
        gemm::{
            algorithm::{Algorithm, DIRECT},
            shaders::{GemmParams, Kernels, Loads, Types, kernel, kernels},
            table,
        },
        window::WindowParams,
    },
};

params! {
    pub(super) struct Params {
        fixed window: WindowParams,
        fixed gemm: GemmParams,
    }
}

pub(super) static KERNELS: Kernels = kernels!("conv", ["window"], variant, locate);
static DIRECT_KERNEL: Kernel = kernel!("conv", "direct", ["window", "conv/direct"]);

fn locate(variant: Variant, loads: Loads) -> Variant {
    variant.constant("PHASED", loads == Loads::Phased)
}

fn variant(algorithm: Algorithm, types: Types) -> Variant {
    let bytes = types.x.is_byte();
    if let Algorithm::Direct { run, team } = algorithm {
        let lanes = if bytes { wgsl!("conv/lanes_q8") } else { wgsl!("conv/lanes_float") };
        let variant = locate(types.apply(DIRECT_KERNEL.variant().with(lanes)), Loads::Whole);
        return variant.constant("RUN", run).constant("TEAM", team);
    }
    let is_narrow = matches!(types.loads, Loads::Narrow { .. });
    let variant = locate(KERNELS.common_variant(algorithm, types), types.loads).constant("NARROW", is_narrow);
    match algorithm {
        Algorithm::Matrix(_) | Algorithm::Dot(_) => {
            variant.constant("NARROW_TRANSPOSED", types.loads == Loads::Narrow { transposed: true })
        }
        _ if is_narrow => variant.with(wgsl!("conv/narrow")),
        _ if bytes => variant.with(wgsl!("conv/wide")),
        Algorithm::WgslMatrix(..) => variant.with(wgsl!("conv/chunks_half")),
        _ => variant.with(wgsl!("conv/chunks_float")),
    }
}

/// Every variant, with the tiles that these capabilities allow.
pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let helpers = filter::variants().into_iter().chain([table::PREPARE.variant()]);
    let [narrow, narrow_transposed] = [false, true].map(|transposed| Loads::Narrow { transposed });
    let loads = [Loads::Whole, narrow, narrow_transposed, Loads::Phased];
    helpers.chain(KERNELS.variants(caps, &DIRECT, &loads)).collect()
}
