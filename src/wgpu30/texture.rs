//! Between tensors and the host's textures.

use crate::{
    Alignment, Device, Interpolation, Quant, Resize, Tensor,
    error::{Result, bail, during, ensure},
    gpu::{
        Mode, Stream,
        texture::{Region, Texture},
    },
    kernel::texture::{Normalization, load, store},
    op::resize::Sampling,
};

/// How [`from_texture`] makes a tensor of a texture, and [`to_texture`] undoes that.
#[derive(Clone, Debug)]
#[must_use]
pub struct TextureOptions {
    region: Option<Region>,
    size: Option<[usize; 2]>,
    channels: usize,
    normalization: Normalization,
    output: Option<Quant>,
}

impl Default for TextureOptions {
    fn default() -> Self {
        let normalization = Normalization { mean: [0.0; 3], deviation: [1.0; 3] };
        Self { region: None, size: None, channels: 3, normalization, output: None }
    }
}

impl TextureOptions {
    /// The whole texture at its own size, as RGB in `f32`, from 0 to 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads or writes only the rectangle at `[top, left]` that has the size `[height, width]`.
    pub fn region(self, [top, left]: [usize; 2], [height, width]: [usize; 2]) -> Self {
        Self { region: Some(Region { top, left, height, width }), ..self }
    }

    /// The tensor holds `(colour - mean) / deviation`. Grey takes the first of each, and alpha none.
    pub fn normalize(self, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        Self { normalization: Normalization { mean, deviation }, ..self }
    }

    /// The `[height, width]` of the tensor that is read.
    pub fn size(self, size: [usize; 2]) -> Self {
        Self { size: Some(size), ..self }
    }

    /// The channels of the tensor that is read: 1 for luma, 3 for RGB or 4 for RGBA.
    pub fn channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    /// Quantizes the tensor that is read.
    pub fn output(self, quant: Quant) -> Self {
        Self { output: Some(quant), ..self }
    }

    fn checked_region(&self, texture: &Texture<'_>) -> Result<Region> {
        let Normalization { mean, deviation } = self.normalization;
        ensure!(
            mean.iter().all(|mean| mean.is_finite()) && deviation.iter().all(|value| value.is_normal()),
            "mean {mean:?} must be finite, and deviation {deviation:?} finite and not zero"
        );
        let &Texture { height, width, .. } = texture;
        let region = self.region.unwrap_or(Region { top: 0, left: 0, height, width });
        let fits = |start: usize, size: usize, limit: usize| size > 0 && start.saturating_add(size) <= limit;
        ensure!(
            fits(region.top, region.height, height) && fits(region.left, region.width, width),
            "{region:?} is empty, or not within the texture's height {height} and width {width}"
        );
        Ok(region)
    }
}

/// Linear, and averaging all that a pixel covers.
fn smooth() -> Resize {
    Resize::new(Interpolation::Linear).antialias(true).exclude_outside(true)
}

/// A texture's first layer and mip level as `[1, channels, height, width]`.
///
/// Values are those that are stored: a byte gives its fraction of 255, in sRGB formats too. A texture of one
/// component is grey. Resizing is linear with antialiasing, as Pillow's.
///
/// ```
/// # use tensor8::{Device, Quant, Tensor, wgpu30::{self, TextureOptions, wgpu}};
/// # let device = Device::new()?;
/// # let (host, _) = wgpu30::handles(&device)?;
/// # let texture = host.create_texture(&wgpu::TextureDescriptor {
/// #     label: None,
/// #     size: wgpu::Extent3d { width: 64, height: 48, depth_or_array_layers: 1 },
/// #     mip_level_count: 1,
/// #     sample_count: 1,
/// #     dimension: wgpu::TextureDimension::D2,
/// #     format: wgpu::TextureFormat::Rgba8Unorm,
/// #     usage: wgpu::TextureUsages::TEXTURE_BINDING | wgpu::TextureUsages::COPY_DST,
/// #     view_formats: &[],
/// # });
/// let red = Tensor::from_slice(&device, &[1.0f32, 0.0, 0.0], [1, 3, 1, 1])?;
/// wgpu30::to_texture(&red, &texture, &TextureOptions::new())?;
///
/// let options = TextureOptions::new().size([1, 2]).normalize([0.5; 3], [0.5; 3]).output(Quant::i8(0.01, 0));
/// let x = wgpu30::from_texture(&device, &texture, &options)?;
/// assert_eq!(x.to_vec::<i8>()?, [100, 100, -100, -100, -100, -100]);
/// # Ok::<(), tensor8::Error>(())
/// ```
///
/// # Errors
/// Unless the texture is 2-D with one sample, has `TEXTURE_BINDING`, and holds colours that shaders read as
/// floats. If an option is not valid.
pub fn from_texture(device: &Device, texture: &wgpu::Texture, options: &TextureOptions) -> Result<Tensor> {
    during("wgpu30::from_texture", || {
        let (texture, channels) = (Texture::to_read(texture)?, options.channels);
        let region = options.checked_region(&texture)?;
        let [height, width] = options.size.unwrap_or([region.height, region.width]);
        ensure!([1, 3, 4].contains(&channels), "an image has 1, 3 or 4 channels, not {channels}");
        ensure!(height > 0 && width > 0, "the size {:?} is empty", [height, width]);

        let sampling = Sampling {
            input: region.width,
            output: width,
            scale: width as f64 / region.width as f64,
            interpolation: Interpolation::Linear,
            alignment: Alignment::HalfPixel,
            region: None,
            antialias: true,
            exclude_outside: true,
        };
        let stream = Stream::new(&device.gpu, Mode::Now);
        let rows = load(&stream, &texture, region, &sampling.taps()?, channels, options.normalization)?;
        let image = Tensor::new(device, rows).resize([1, channels, height, width], &smooth())?;
        options.output.clone().map_or(Ok(image.clone()), |quant| image.quantize(quant))
    })
}

/// Writes `[1, channels, height, width]` into a texture's first layer and mip level. The batch axis may be left
/// out, and for grey the channels too.
///
/// The values that the tensor stands for are resized to the texture or its region, and their normalization is
/// undone. One channel is grey, three are opaque RGB, and four RGBA. Formats of bytes clamp to 0 and 1, round to
/// the nearest, and make NaN 0.
///
/// # Errors
/// Unless the texture is 2-D with one sample, has `COPY_DST`, and is `R8Unorm`, `Rgba8Unorm` or `Bgra8Unorm`, sRGB
/// or not, or `R` or `Rgba` in 16- or 32-bit floats. If the shape does not suit it, or an option is not valid.
pub fn to_texture(tensor: &Tensor, texture: &wgpu::Texture, options: &TextureOptions) -> Result<()> {
    during("wgpu30::to_texture", || {
        let target = Texture::to_write(texture)?;
        let region = options.checked_region(&target.0)?;
        let image = tensor.as_image()?.dequantize()?;
        let channels = image.shape()[1];
        if channels > target.0.components {
            bail!(InvalidArgument, "{:?} has no room for {channels} channels", texture.format());
        }
        let image = image.resize([1, channels, region.height, region.width], &smooth())?;
        let stream = Stream::new(&tensor.device().gpu, Mode::Now);
        store(&stream, image.real_array()?, &target, region, options.normalization)
    })
}
