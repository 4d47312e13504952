//! Between tensors and a host's textures.

use tensor8::{
    Program, Quant, f16,
    wgpu30::{TextureOptions, from_texture, record, to_texture, wgpu},
};
use wgpu::{TextureFormat as Format, TextureUsages as Usages, util::DeviceExt as _};

use crate::support::{
    Host,
    application::{Application, in_applications},
    assert_close, assert_error, tensor,
};

fn texture_for(
    app: &Application,
    usage: Usages,
    format: Format,
    [height, width]: [u32; 2],
    texels: &[u8],
) -> wgpu::Texture {
    let descriptor = wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage,
        view_formats: &[],
    };
    match texels {
        [] => app.raw.create_texture(&descriptor),
        _ => app.raw.create_texture_with_data(&app.queue, &descriptor, Default::default(), texels),
    }
}

fn texture(app: &Application, format: Format, size: [u32; 2], texels: &[u8]) -> wgpu::Texture {
    texture_for(app, Usages::TEXTURE_BINDING | Usages::COPY_DST | Usages::COPY_SRC, format, size, texels)
}

fn texels(app: &Application, texture: &wgpu::Texture) -> Vec<u8> {
    let row = texture.width() * texture.format().block_copy_size(None).unwrap();
    let pitch = row.next_multiple_of(256);
    let padded = app.fetch((pitch * texture.height()).into(), |encoder, buffer| {
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(pitch), ..Default::default() };
        encoder.copy_texture_to_buffer(
            texture.as_image_copy(),
            wgpu::TexelCopyBufferInfo { buffer, layout },
            texture.size(),
        );
    });
    padded.chunks(pitch as usize).flat_map(|line| &line[..row as usize]).copied().collect()
}

#[test]
fn every_format_goes_in_and_comes_back() {
    const SIZE: [u32; 2] = [4, 67];
    let formats = [
        Format::Rgba8Unorm,
        Format::Rgba8UnormSrgb,
        Format::Bgra8Unorm,
        Format::Bgra8UnormSrgb,
        Format::R8Unorm,
        Format::Rgba16Float,
        Format::R16Float,
        Format::Rgba32Float,
        Format::R32Float,
    ];
    in_applications(|app| {
        for format in formats {
            let (components, pixels) = (usize::from(format.components()), (SIZE[0] * SIZE[1]) as usize);
            let bytes = format.block_copy_size(None).unwrap() as usize / components;
            // Each component takes every value of a byte.
            let level = |index: usize| (index / components + index % components * 50) as u8;
            let value = |index: usize| f32::from(level(index)) / if bytes == 1 { 255.0 } else { 64.0 };
            let encode = |index: usize| match bytes {
                1 => vec![level(index)],
                2 => f16::from_f32(value(index)).to_le_bytes().to_vec(),
                _ => value(index).to_le_bytes().to_vec(),
            };
            let stored = Vec::from_iter((0..pixels * components).flat_map(encode));
            let options = TextureOptions::new().channels(components);
            let x = from_texture(&app.device, &texture(app, format, SIZE, &stored), &options).unwrap();

            let order =
                if format.remove_srgb_suffix() == Format::Bgra8Unorm { [2, 1, 0, 3] } else { [0, 1, 2, 3] };
            let planar = |index: usize| f64::from(value(index % pixels * components + order[index / pixels]));
            assert_eq!(x.shape(), [1, components, 4, 67]);
            let expected = Vec::from_iter((0..pixels * components).map(planar));
            assert_close(&Host::read(&x), &expected, |_| 1e-6, format!("{format:?}"));

            let copy = texture(app, format, SIZE, &[]);
            to_texture(&x, &copy, &options).unwrap();
            assert!(texels(app, &copy) == stored, "{format:?}");
        }
    });
}

#[test]
fn a_region_is_resized_as_the_image_crate_does_and_normalized() {
    let mut rng = fastrand::Rng::with_seed(1);
    let photo = image::RgbaImage::from_fn(61, 40, |_, _| image::Rgba([(); 4].map(|()| rng.u8(..))));
    let region = image::DynamicImage::from(photo.clone()).crop_imm(7, 3, 50, 31).to_rgb32f();
    let (mean, deviation) = ([0.4, 0.5, 0.6], [0.2, 0.25, 0.5]);
    in_applications(|app| {
        let source = texture(app, Format::Rgba8Unorm, [40, 61], &photo);
        for (height, width) in [(9, 11), (45, 70), (31, 1)] {
            let resized =
                image::imageops::resize(&region, width, height, image::imageops::FilterType::Triangle);
            let plane =
                |c: usize| resized.pixels().map(move |pixel| f64::from((pixel[c] - mean[c]) / deviation[c]));
            let expected = Vec::from_iter((0..3).flat_map(plane));
            let options = TextureOptions::new().region([3, 7], [31, 50]).normalize(mean, deviation);
            let options = options.size([height as usize, width as usize]);
            let load = |options: &TextureOptions| from_texture(&app.device, &source, options).unwrap();
            assert_close(&Host::read(&load(&options)), &expected, |_| 1e-4, format!("{height} x {width}"));
            let quantized = load(&options.output(Quant::i8(0.03, 5))).dequantize().unwrap();
            assert_close(&Host::read(&quantized), &expected, |_| 0.0151, "quantized");
        }
    });
}

#[test]
fn grey_and_colour_convert_both_ways() {
    in_applications(|app| {
        let load = |format, texel: &[u8], channels| {
            let options = TextureOptions::new().channels(channels);
            Host::read(&from_texture(&app.device, &texture(app, format, [1, 1], texel), &options).unwrap())
        };
        assert_close(&load(Format::R8Unorm, &[51], 4), &[0.2, 0.2, 0.2, 1.0], |_| 1e-6, "grey");
        assert_close(&load(Format::Rgba8Unorm, &[0, 255, 0, 9], 1), &[0.7152], |_| 1e-6, "luma");

        let target = texture(app, Format::Rgba8Unorm, [2, 4], &[7; 32]);
        let grey = tensor(&app.device, &[-9.0f32, 0.0, f32::NAN], [1, 3]);
        let options = TextureOptions::new().region([1, 1], [1, 3]).normalize([0.2; 3], [0.5; 3]);
        to_texture(&grey, &target, &options).unwrap();
        assert_eq!(
            texels(app, &target),
            [&[7; 20][..], &[0, 0, 0, 255, 51, 51, 51, 255, 0, 0, 0, 255]].concat()
        );
    });
}

#[test]
fn a_whole_frame_is_recorded() {
    in_applications(|app| {
        let [rendered, source, target] =
            [&[255, 51, 0, 255][..], &[], &[]].map(|texel| texture(app, Format::Rgba8Unorm, [1, 1], texel));
        let options = TextureOptions::new();
        let example = from_texture(&app.device, &source, &options).unwrap();
        let invert = Program::trace([example.spec()], |[x]| x.neg()?.add(1.0)).unwrap();

        let mut encoder = app.encoder();
        encoder.copy_texture_to_texture(rendered.as_image_copy(), source.as_image_copy(), source.size());
        let frame =
            || to_texture(&invert.run([&from_texture(&app.device, &source, &options)?])?, &target, &options);
        record(&app.device, &mut encoder, frame).unwrap();
        assert_eq!(texels(app, &target), [0; 4]);
        app.queue.submit([encoder.finish()]);
        assert_eq!(texels(app, &target), [0, 204, 255, 255]);
    });
}

#[test]
fn bad_textures_and_options() {
    in_applications(|app| {
        let (good, new) = (texture(app, Format::R8Unorm, [2, 3], &[]), TextureOptions::new);
        let load = |texture: &wgpu::Texture, options, words: &[&str]| {
            assert_error(from_texture(&app.device, texture, &options), "wgpu30::from_texture", words);
        };
        load(&good, new().region([1, 0], [2, 3]), &["top: 1", "height 2"]);
        load(&good, new().region([0, usize::MAX], [1, 1]), &["width 3"]);
        load(&good, new().channels(2), &["not 2"]);
        load(&good, new().size([0, 4]), &["[0, 4]"]);
        load(&good, new().normalize([0.0; 3], [1.0, 0.0, 1.0]), &["[1.0, 0.0, 1.0]"]);
        let (integers, unbound) = (
            texture(app, Format::R32Uint, [1, 1], &[]),
            texture_for(app, Usages::COPY_SRC, Format::R8Unorm, [1, 1], &[]),
        );
        load(&integers, new(), &["R32Uint"]);
        load(&unbound, new(), &["TEXTURE_BINDING"]);

        let store = |shape: &[usize], texture: &wgpu::Texture, words: &[&str]| {
            let x = tensor(&app.device, &[0.0f32], []).broadcast_to(shape).unwrap();
            assert_error(to_texture(&x, texture, &new()), "wgpu30::to_texture", words);
        };
        store(&[2, 1, 2, 3], &good, &["[2, 1, 2, 3]"]);
        store(&[3, 2, 3], &good, &["R8Unorm", "3 channels"]);
        store(&[1, 1], &integers, &["R32Uint"]);
        store(&[1, 1], &unbound, &["COPY_DST"]);
        good.destroy();
        store(&[2, 3], &good, &["destroyed"]);
        load(&good, new(), &["destroyed"]);
    });
}
