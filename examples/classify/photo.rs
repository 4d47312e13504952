//! From a photo as people have it to the network's input.

use std::{io::Cursor, path::Path};

use anyhow::{Context as _, Result};
use image::{
    DynamicImage, ImageDecoder as _, ImageReader, Limits, Rgb, RgbImage, imageops::FilterType,
    metadata::Orientation,
};
use tensor8::{Device, Tensor};

pub const SIDE: u32 = 224;
/// ImageNet's statistics, which the network was trained with.
pub const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
/// Enough for a 16-bit photo of 500 megapixels, and a stop to files that only claim to be large.
const MOST_DECODED_BYTES: u64 = 4 << 30;

/// The largest centred square of a photo: upright, on white, in RGB, at the network's size.
pub struct Photo {
    pub name: String,
    pixels: RgbImage,
}

impl Photo {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        Self::decode(&name, &bytes)
    }

    /// The format comes from the contents, since names are often wrong.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        let image = upright(bytes)
            .with_context(|| format!("cannot decode {name} as JPEG, PNG, WebP, GIF, TIFF or BMP"))?;
        let side = image.width().min(image.height());
        let square =
            on_white(&image.crop_imm((image.width() - side) / 2, (image.height() - side) / 2, side, side));
        Ok(Self {
            name: name.to_owned(),
            pixels: image::imageops::resize(&square, SIDE, SIDE, FilterType::CatmullRom),
        })
    }

    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }
}

pub fn upright(bytes: &[u8]) -> Result<DynamicImage> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.no_limits();
    let mut decoder = reader.into_decoder()?;
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MOST_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    // Broken EXIF is no reason to refuse the pixels.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Transparent pixels often hide arbitrary colours, so they are covered before resizing can smear them.
pub fn on_white(image: &DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.to_rgb8();
    }
    let rgba = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = rgba[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|colour| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// Normalized `[photos, 3, 224, 224]`.
pub fn batch(device: &Device, photos: &[Photo]) -> Result<Tensor> {
    let mut values = Vec::new();
    for (photo, channel) in photos.iter().flat_map(|photo| [(photo, 0), (photo, 1), (photo, 2)]) {
        let normalize =
            |pixel: &Rgb<u8>| (f32::from(pixel[channel]) / 255.0 - MEAN[channel]) / DEVIATION[channel];
        values.extend(photo.pixels.pixels().map(normalize));
    }
    Ok(Tensor::from_slice(device, &values, [photos.len(), 3, SIDE as usize, SIDE as usize])?)
}

#[cfg(test)]
mod tests {
    use image::{GrayImage, ImageEncoder as _, ImageFormat, Luma, Rgba, RgbaImage, codecs::png::PngEncoder};

    use super::*;

    fn through(image: impl Into<DynamicImage>, format: ImageFormat) -> RgbImage {
        let mut bytes = Cursor::new(Vec::new());
        image.into().write_to(&mut bytes, format).unwrap();
        Photo::decode("test", bytes.get_ref()).unwrap().pixels
    }

    fn gradient() -> RgbImage {
        RgbImage::from_fn(SIDE, SIDE, |x, y| Rgb([x as u8, y as u8, 77]))
    }

    #[test]
    fn lossless_forms_give_the_same_pixels() {
        let image = DynamicImage::from(gradient());
        for format in [ImageFormat::Png, ImageFormat::Tiff, ImageFormat::Bmp, ImageFormat::WebP] {
            assert!(through(gradient(), format) == gradient(), "{format:?}");
        }
        assert!(through(image.to_rgb16(), ImageFormat::Png) == gradient());
        assert!(through(image.to_rgba16(), ImageFormat::Png) == gradient());
    }

    #[test]
    fn exif_rotation_is_undone() {
        // A TIFF header and one entry: orientation 6, "turn a quarter clockwise to view".
        let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
        let mut bytes = Vec::new();
        let mut encoder = PngEncoder::new(&mut bytes);
        encoder.set_exif_metadata(exif.to_vec()).unwrap();
        image::imageops::rotate270(&gradient()).write_with_encoder(encoder).unwrap();
        assert!(Photo::decode("test", &bytes).unwrap().pixels == gradient());
    }

    #[test]
    fn any_size_grey_and_transparency() {
        let all = |image: RgbImage, colour: [u8; 3]| {
            image.dimensions() == (SIDE, SIDE) && image.pixels().all(|pixel| pixel.0 == colour)
        };
        assert!(all(through(GrayImage::from_pixel(1, 1, Luma([90])), ImageFormat::Png), [90; 3]));
        let banner = GrayImage::from_fn(3001, 3, |x, _| Luma([if x.abs_diff(1500) <= 1 { 200 } else { 0 }]));
        assert!(all(through(banner, ImageFormat::Png), [200; 3]));
        assert!(all(
            through(RgbaImage::from_pixel(500, 900, Rgba([255, 0, 0, 51])), ImageFormat::Png),
            [255, 204, 204]
        ));
    }

    #[test]
    fn other_files_are_refused_by_name() {
        let error = Photo::decode("notes.txt", b"not a photo").err().unwrap();
        assert!(error.to_string().contains("notes.txt"), "{error}");
    }
}
