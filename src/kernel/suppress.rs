//! Non-maximum suppression, at one dispatch for each tile of boxes.

use super::{
    WORKGROUP,
    array::{Array, Layout},
};
use crate::{
    dtype::DType,
    error::{Result, bail},
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, ReadWrite},
            Code, Kernel, Variant, wgsl,
        },
    },
};

static SUPPRESS: Kernel = Kernel {
    name: "suppress",
    code: Code::Wgsl(&[wgsl!("suppress")]),
    bindings: &[Read, Read, Read, ReadWrite],
    params: Params::block,
};

params! {
    struct Params {
        pushed lists: u32,
        pushed boxes: u32,
        pushed first: u32,
    }
}

/// An invocation looks at every earlier box, and Mesa 22 ends its loops after 65,535 iterations.
const MOST_SOFTWARE_BOXES: usize = 64_000;

pub(super) fn variants() -> Vec<Variant> {
    vec![SUPPRESS.variant()]
}

pub(super) fn suppress(stream: &Stream, operands: &[&Array]) -> Result<Array> {
    let (lists, boxes) = (operands[1].shape[0], operands[1].shape[1]);
    if stream.caps.software && boxes > MOST_SOFTWARE_BOXES {
        bail!(Limit, "{boxes} boxes exceed the {MOST_SOFTWARE_BOXES} that a CPU adapter can compare");
    }
    let (inputs, kept) = (
        [0, 1, 2].map(|at| &operands[at].buffer),
        Array::allocate(stream, operands[1].shape.clone(), DType::I32, Layout::Dense)?,
    );
    (0..boxes).step_by(WORKGROUP).try_fold(kept, |kept, first| {
        let params = Params { lists: lists as u32, boxes: boxes as u32, first: first as u32 };
        kept.fill(stream, SUPPRESS.variant(), params, &inputs, lists)
    })
}
