//! Between a host application's textures and `f32` images of `[1, channels, height, width]`.

use super::{
    array::{Array, Layout},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Dispatch, Stream,
        params::{Params as _, UVec, UVec4, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
        texture::{Packing, ROW_ALIGNMENT, Region, Texture},
    },
    op::resize::Taps,
    shape::Shape,
};

static LOAD: Kernel = Kernel {
    name: "texture_load",
    code: Code::Wgsl(&[wgsl!("texture/load")]),
    bindings: &[Read, Read, Read, Write],
    params: LoadParams::block,
};
static PACK: Kernel = Kernel {
    name: "texture_pack",
    code: Code::Wgsl(&[wgsl!("texture/pack")]),
    bindings: &[Read, Write],
    params: PackParams::block,
};

params! {
    struct LoadParams {
        pushed mean: UVec4,
        pushed deviation: UVec4,
        pushed top: u32,
        pushed left: u32,
        pushed height: u32,
        pushed width: u32,
        pushed channels: u32,
        pushed taps: u32,
        pushed grey: u32,
        pushed srgb: u32,
    }
}

params! {
    struct PackParams {
        pushed mean: UVec4,
        pushed deviation: UVec4,
        pushed height: u32,
        pushed width: u32,
        pushed channels: u32,
        pushed components: u32,
        pushed bits: u32,
        pushed blue_first: u32,
        pushed row_words: u32,
        pushed words: u32,
    }
}

pub(super) fn variants() -> Vec<Variant> {
    vec![LOAD.variant().reading_texture(), PACK.variant()]
}

/// A tensor holds `(colour - mean) / deviation`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalization {
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

impl Normalization {
    /// The bits of the means and of the deviations. The fourth lane leaves alpha unchanged.
    fn bits(self) -> [UVec4; 2] {
        [(self.mean, 0.0), (self.deviation, 1.0)].map(|([r, g, b], a)| UVec([r, g, b, a].map(f32::to_bits)))
    }
}

/// Reads a region, and resizes its rows by `taps` on the way, so that no tensor has the texture's full size.
pub(crate) fn load(
    stream: &Stream,
    texture: &Texture<'_>,
    region: Region,
    taps: &Taps,
    channels: usize,
    normalization: Normalization,
) -> Result<Array> {
    let (width, [mean, deviation]) = (taps.indices.len() / taps.count, normalization.bits());
    let y =
        Array::allocate(stream, Shape::new([1, channels, region.height, width])?, DType::F32, Layout::Dense)?;
    let params = LoadParams {
        mean,
        deviation,
        top: region.top as u32,
        left: region.left as u32,
        height: region.height as u32,
        width: width as u32,
        channels: channels as u32,
        taps: taps.count as u32,
        grey: (texture.components == 1).into(),
        srgb: texture.srgb.into(),
    };
    // All frames of a video have the same taps, so as constants they are uploaded once.
    let indices = stream.constant(bytemuck::cast_slice(&taps.indices))?;
    let weights = stream.constant(bytemuck::cast_slice(&taps.weights))?;
    let dispatch = Dispatch {
        variant: LOAD.variant().reading_texture(),
        params,
        inputs: &[&indices, &weights],
        outputs: &[&y.buffer],
        workgroups: workgroups_for(region.height * width),
    };
    let kernel = Some(stream.dispatch_on(texture, dispatch)?);
    Ok(Array { kernel, ..y })
}

/// `x` has the region's size.
pub(crate) fn store(
    stream: &Stream,
    x: &Array,
    (texture, packing): &(Texture<'_>, Packing),
    region: Region,
    normalization: Normalization,
) -> Result<()> {
    let (x, [mean, deviation]) = (relayout(stream, x, Layout::Dense)?, normalization.bits());
    let row_bytes =
        (region.width * texture.components * packing.bits as usize / 8).next_multiple_of(ROW_ALIGNMENT);
    let texels = stream.allocate(row_bytes as u64 * region.height as u64)?;
    let words = row_bytes / 4 * region.height;
    let params = PackParams {
        mean,
        deviation,
        height: region.height as u32,
        width: region.width as u32,
        channels: x.shape[1] as u32,
        components: texture.components as u32,
        bits: packing.bits,
        blue_first: packing.blue_first.into(),
        row_words: (row_bytes / 4) as u32,
        words: words as u32,
    };
    let (inputs, workgroups) = (&[&x.buffer], workgroups_for(words));
    stream.dispatch(Dispatch { variant: PACK.variant(), params, inputs, outputs: &[&texels], workgroups })?;
    stream.queue.copy_to_texture(&texels, row_bytes, texture, region)
}
