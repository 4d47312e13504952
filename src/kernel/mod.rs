//! From checked operations to dispatches: layouts, the choice of kernel, and its parameters.

mod add;
pub(crate) mod array;
mod concat;
pub(crate) mod conv;
mod convert;
pub(crate) mod encoding;
mod gather;
mod map;
mod normalize;
mod patches;
mod pool;
mod quant;
mod reduce;
pub(crate) mod relayout;
mod split;
pub(crate) mod texture;
pub(crate) mod transfer;
mod view;
mod whole;
mod window;

use crate::{
    dtype::DType,
    gpu::{Caps, shader::Variant},
};
pub(crate) use split::run;

/// The workgroup size of every kernel that is not tiled: `WORKGROUP` in the shaders.
const WORKGROUP: usize = 256;

/// Every element type that a shader can see.
const STORED_TYPES: [DType; 4] = [DType::F32, DType::F16, DType::I8, DType::I32];
const FLOAT_TYPES: [DType; 2] = [DType::F32, DType::F16];

/// Every variant that a device may be asked to run. The static checks go through this list, and the tests
/// fail on a pipeline that it lacks.
#[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the shader checks call it"))]
pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let plain = [
        add::variants,
        concat::variants,
        convert::variants,
        gather::variants,
        map::variants,
        normalize::variants,
        patches::variants,
        split::variants,
        pool::variants,
        quant::variants,
        reduce::variants,
        relayout::variants,
        texture::variants,
        transfer::variants,
    ];
    plain.iter().flat_map(|variants| variants()).chain(conv::variants(caps)).collect()
}

/// The workgroups that hold this many invocations.
fn workgroups_for(invocations: usize) -> usize {
    invocations.div_ceil(WORKGROUP)
}
