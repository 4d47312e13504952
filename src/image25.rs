//! Copies between tensors and the images of image 0.25. Needs the feature `image`.
//!
//! ```
//! use tensor8::{Device, image25::{from_image, to_image}};
//!
//! let device = Device::new()?;
//! let photo = image::RgbImage::from_pixel(4, 2, image::Rgb([255, 51, 0])).into();
//! let x = from_image(&device, &photo)?;
//! assert_eq!(x.shape(), [1, 3, 2, 4]);
//! assert_eq!(to_image(&x.neg()?.add(1.0)?)?.into_rgb8()[(0, 0)].0, [0, 204, 255]);
//! # Ok::<(), tensor8::Error>(())
//! ```

use image::{DynamicImage, ImageBuffer};

use crate::{
    DType, Device, Tensor,
    error::{Result, during},
};

/// Uploads an image as `f32` of `[1, channels, height, width]`, from 0 to 1.
///
/// Grey has one channel, colour three, and either with alpha four. To always get three, pass
/// `image.to_rgb8().into()`.
///
/// # Errors
/// If it is too large for a tensor.
pub fn from_image(device: &Device, image: &DynamicImage) -> Result<Tensor> {
    during("from_image", || {
        let channels = match (image.color().has_alpha(), image.color().has_color()) {
            (true, _) => 4,
            (false, true) => 3,
            (false, false) => 1,
        };
        let shape = [1, image.height() as usize, image.width() as usize, channels];
        device.check_room(&shape, DType::F32)?;
        let pixels = match image {
            // Bytes travel as they are, at a quarter of the size.
            DynamicImage::ImageLuma8(_) | DynamicImage::ImageRgb8(_) | DynamicImage::ImageRgba8(_) => {
                Tensor::from_slice(device, image.as_bytes(), shape)?.div(255.0)
            }
            _ if channels == 1 => Tensor::from_slice(device, &image.to_luma32f(), shape),
            _ if channels == 3 => Tensor::from_slice(device, &image.to_rgb32f(), shape),
            _ => Tensor::from_slice(device, &image.to_rgba32f(), shape),
        };
        pixels?.permute([0, 3, 1, 2])
    })
}

/// Waits for `[1, channels, height, width]`, and returns it as 8-bit grey, RGB or RGBA. The batch axis may be left
/// out, and for grey the channels too.
///
/// Plain `u8` are the bytes themselves. Any other values run from 0 to 1: they are clamped and rounded to the
/// nearest, and NaN gives 0.
///
/// # Errors
/// If the tensor has another shape, or other than 1, 3 or 4 channels.
pub fn to_image(tensor: &Tensor) -> Result<DynamicImage> {
    during("to_image", || {
        let mut x = tensor.as_image()?;
        if x.dtype() != DType::U8 || x.quant().is_some() {
            x = x.dequantize()?.mul(255.0)?.round()?.cast(DType::U8)?;
        }
        let (height, width, bytes) =
            (x.shape()[2] as u32, x.shape()[3] as u32, x.permute([0, 2, 3, 1])?.to_vec()?);
        let image = match x.shape()[1] {
            1 => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageLuma8),
            3 => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageRgb8),
            _ => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageRgba8),
        };
        Ok(image.expect("the tensor has a value for each channel of each pixel"))
    })
}
