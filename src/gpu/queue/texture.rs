//! A host application's textures, as the source of a dispatch or the target of a copy.

use std::sync::Arc;

use wgpu::{TextureFormat, TextureUsages};

use super::{Queue, record::Command, step::Step};
use crate::{
    error::{Result, bail, ensure},
    gpu::{memory::buffer::Buffer, pipeline::compile::Pipeline},
};

/// What a copy into a texture aligns its rows to.
pub(crate) const ROW_ALIGNMENT: usize = wgpu::COPY_BYTES_PER_ROW_ALIGNMENT as usize;

/// The first layer and mip level of a 2-D texture.
pub(crate) struct Texture<'a> {
    raw: &'a wgpu::Texture,
    pub height: usize,
    pub width: usize,
    pub components: usize,
    /// Whether a shader's loads are decoded from sRGB.
    pub srgb: bool,
}

/// How a format stores a texel.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    /// Of each component: 8 for a fraction of 255, and 16 or 32 for a float.
    pub bits: u32,
    pub blue_first: bool,
}

/// A rectangle of texels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub top: usize,
    pub left: usize,
    pub height: usize,
    pub width: usize,
}

impl<'a> Texture<'a> {
    pub fn to_read(raw: &'a wgpu::Texture) -> Result<Self> {
        let format = raw.format();
        ensure!(
            matches!(format.sample_type(None, None), Some(wgpu::TextureSampleType::Float { .. })),
            "the texture's format is {format:?}, and must be one of colours that shaders read as floats"
        );
        Self::new(raw, TextureUsages::TEXTURE_BINDING)
    }

    pub fn to_write(raw: &'a wgpu::Texture) -> Result<(Self, Packing)> {
        use TextureFormat as F;
        let (bits, blue_first) = match raw.format() {
            F::R8Unorm | F::Rgba8Unorm | F::Rgba8UnormSrgb => (8, false),
            F::Bgra8Unorm | F::Bgra8UnormSrgb => (8, true),
            F::R16Float | F::Rgba16Float => (16, false),
            F::R32Float | F::Rgba32Float => (32, false),
            format => bail!(
                InvalidArgument,
                "the texture's format is {format:?}, and must be R8Unorm, Rgba8Unorm or Bgra8Unorm, sRGB or not, \
                 or R or Rgba in 16- or 32-bit floats"
            ),
        };
        Ok((Self::new(raw, TextureUsages::COPY_DST)?, Packing { bits, blue_first }))
    }

    fn new(raw: &'a wgpu::Texture, usage: TextureUsages) -> Result<Self> {
        ensure!(raw.usage().contains(usage), "the texture has {:?}, and needs {usage:?}", raw.usage());
        ensure!(
            (raw.dimension(), raw.sample_count()) == (wgpu::TextureDimension::D2, 1),
            "the texture is {:?} with {} sample(s), and must be D2 with one",
            raw.dimension(),
            raw.sample_count()
        );
        let (height, width, format) = (raw.height() as usize, raw.width() as usize, raw.format());
        Ok(Self { raw, height, width, components: format.components().into(), srgb: format.is_srgb() })
    }
}

impl Queue {
    /// As [`enqueue`](Self::enqueue), for a variant that reads a texture ahead of its buffers.
    pub(in crate::gpu) fn enqueue_on_texture(
        &self,
        step: &Step,
        pipeline: &Arc<Pipeline>,
        texture: &Texture<'_>,
    ) -> Result<()> {
        let descriptor = wgpu::TextureViewDescriptor {
            dimension: Some(wgpu::TextureViewDimension::D2),
            usage: Some(TextureUsages::TEXTURE_BINDING),
            mip_level_count: Some(1),
            array_layer_count: Some(1),
            ..Default::default()
        };
        let view = self
            .context
            .faults
            .guarded(format_args!("view the texture"), || texture.raw.create_view(&descriptor))?;
        self.issue_dispatch(step, self.bind(step, &step.buffers, pipeline, Some(&view))?)
    }

    /// `texels` are in the texture's format, with `row_bytes` from one row to the next.
    pub fn copy_to_texture(
        &self,
        texels: &Buffer,
        row_bytes: usize,
        texture: &Texture<'_>,
        region: Region,
    ) -> Result<()> {
        let (source, target) = (texels.binding()?.buffer.clone(), texture.raw.clone());
        let copy = move |encoder: &mut wgpu::CommandEncoder| {
            let layout =
                wgpu::TexelCopyBufferLayout { bytes_per_row: Some(row_bytes as u32), ..Default::default() };
            let origin = wgpu::Origin3d { x: region.left as u32, y: region.top as u32, z: 0 };
            encoder.copy_buffer_to_texture(
                wgpu::TexelCopyBufferInfo { buffer: &source, layout },
                wgpu::TexelCopyTextureInfo { origin, ..target.as_image_copy() },
                wgpu::Extent3d {
                    width: region.width as u32,
                    height: region.height as u32,
                    depth_or_array_layers: 1,
                },
            );
        };
        self.issue(Command::Copy(Box::new(copy)), [texels], [])
    }
}
