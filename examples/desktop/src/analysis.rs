//! From a photo's texture to its labels and a texture of heat. Only the probabilities leave the GPU.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use image::RgbaImage;
use tensor8::{
    DType, Device, Interpolation, Program, Resize, Spec, Tensor,
    wgpu30::{self, TextureOptions, wgpu},
};
use wgpu::util::DeviceExt as _;

use crate::{
    photo::{DEVIATION, MEAN, SIDE},
    resnet::ResNet,
};

const LABELS: &str = include_str!("../../classify/labels.txt");
const TOP: usize = 5;
const INPUT: usize = SIDE as usize;

pub struct Analysis {
    pub photo: wgpu::Texture,
    /// Covers the photo's largest centred square, which is what the network sees.
    pub heat: wgpu::Texture,
    pub top: Vec<(&'static str, f32)>,
    pub latency: Duration,
}

pub struct Analyser {
    device: Device,
    /// From a normalized photo to its probabilities and its heat map.
    program: Program<[Tensor; 2]>,
}

impl Analyser {
    pub fn new(device: &Device, model: &ResNet) -> Result<Self> {
        let input = Spec::new(device, DType::F32, [1, 3, INPUT, INPUT]);
        let program = Program::builder().trace(&[input], |inputs| {
            let (logits, features) = model.logits_and_features(&inputs[0])?;
            ensure!(logits.shape()[1] == LABELS.lines().count(), "the model's classes are not ImageNet's");
            // A class activation map: the last layer's weights for the best class, applied at each place.
            let weights = model.get("fc.weight")?.gather(0, &logits.argmax(1)?)?;
            let evidence = features.mul(&weights.reshape([1, weights.shape()[1], 1, 1])?)?.sum(1)?;
            let smooth =
                evidence.resize([1, INPUT, INPUT], &Resize::new(Interpolation::Cubic(-0.5)))?.relu()?;
            Ok([logits.softmax(-1)?, colours(&smooth.div(&smooth.max(..)?.maximum(1e-6)?)?)?])
        })?;
        let analyser = Self { device: device.clone(), program };
        // So that no photo's latency counts the compiler.
        analyser.analyse(&RgbaImage::new(2, 2))?;
        Ok(analyser)
    }

    pub fn analyse(&self, pixels: &RgbaImage) -> Result<Analysis> {
        let (host, queue) = wgpu30::handles(&self.device)?;
        let photo =
            host.create_texture_with_data(&queue, &describe(pixels.dimensions()), Default::default(), pixels);
        let heat = host.create_texture(&describe((SIDE, SIDE)));

        let (start, height, width) = (Instant::now(), pixels.height() as usize, pixels.width() as usize);
        let side = height.min(width);
        let square = TextureOptions::new().region([(height - side) / 2, (width - side) / 2], [side; 2]);
        let x =
            wgpu30::from_texture(&self.device, &photo, &square.size([INPUT; 2]).normalize(MEAN, DEVIATION))?;
        let [probabilities, colours] = self.program.run([&x])?;
        wgpu30::to_texture(&colours, &heat, &TextureOptions::new())?;

        let mut top: Vec<(&str, f32)> = LABELS.lines().zip(probabilities.to_vec()?).collect();
        top.sort_by(|a, b| b.1.total_cmp(&a.1));
        top.truncate(TOP);
        Ok(Analysis { photo, heat, top, latency: start.elapsed() })
    }
}

/// From `[1, height, width]` in 0 to 1, through clear blue and green to red, premultiplied as egui blends.
fn colours(heat: &Tensor) -> tensor8::Result<Tensor> {
    let alpha = heat.mul(0.75)?;
    let peak_at = |centre: f32| heat.sub(centre)?.abs()?.mul(-3.0)?.add(1.25)?.clamp(0.0, 1.0)?.mul(&alpha);
    Tensor::concat([&peak_at(0.92)?, &peak_at(0.58)?, &peak_at(0.2)?, &alpha], 0)
}

fn describe((width, height): (u32, u32)) -> wgpu::TextureDescriptor<'static> {
    wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::TEXTURE_BINDING | wgpu::TextureUsages::COPY_DST,
        view_formats: &[],
    }
}
