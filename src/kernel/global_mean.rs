//! The mean over an image's pixels from Q8 to Q8, as in squeeze-and-excitation and ahead of a classifier.

use super::{
    WORKGROUP,
    array::{Array, Layout},
    encoding::Encoding,
    reduce::team_file,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    shape::Shape,
};

static GLOBAL_MEAN: Kernel = Kernel {
    name: "global_mean",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("reduce/team"), wgsl!("global_mean")]),
    bindings: &[Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed teams: u32,
        pushed pixels: u32,
        pushed columns: u32,
        fixed lanes: u32,
    }
}

/// One workgroup reads a whole image. With more pixels than this, the two passes of a general reduction are faster.
const MOST_PIXELS: usize = 1 << 14;
/// As in the shader.
const BURST: usize = 8;
/// This leaves four teams to a workgroup, which between them read whole 32-byte sectors.
const COALESCED_LANES: usize = 64;

pub(super) fn variants() -> Vec<Variant> {
    [false, true].map(|subgroups| GLOBAL_MEAN.variant().with(team_file(subgroups))).into()
}

/// `x` is Q8 with one scale, and `shape` keeps its first two axes. `None` if this kernel does not suit the layout.
pub(super) fn global_mean(
    stream: &Stream,
    x: &Array,
    shape: &Shape,
    (dtype, encoding): (DType, Encoding),
) -> Result<Option<Array>> {
    let (pixels, pitch) = (x.shape.inner(1), x.pitch());
    // A result of two axes is row-major, and cannot hold the padding of a pixel.
    let fits = pitch.is_multiple_of(8) && (shape.len() > 2 || pitch == x.shape[1]);
    if !(fits && x.layout == Layout::ChannelsLast && (1..=MOST_PIXELS).contains(&pixels)) {
        return Ok(None);
    }
    let layout = if shape.len() > 2 { Layout::ChannelsLast } else { Layout::Dense };
    let y = Array::allocate(stream, shape.clone(), dtype, layout)?;
    let teams = x.shape[0] * pitch / 8;
    // Reading parts of sectors is the lesser cost where multiprocessors would otherwise be idle.
    let most_lanes = if teams <= stream.caps.multiprocessors as usize { WORKGROUP } else { COALESCED_LANES };
    let lanes = pixels.div_ceil(BURST).next_power_of_two().clamp(2, most_lanes);
    let params =
        Params { teams: teams as u32, pixels: pixels as u32, columns: pitch as u32 / 8, lanes: lanes as u32 };
    let inputs = [&x.buffer, &x.encoding_or_identity(stream)?.table, &encoding.table];
    let variant = GLOBAL_MEAN.variant().with(team_file(stream.caps.subgroups));
    let y = y.fill(stream, variant, params, &inputs, teams.div_ceil(WORKGROUP / lanes))?;
    Ok(Some(y.encoded(Some(encoding))))
}
