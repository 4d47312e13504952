//! One small check for each family of kernels, with its reference in plain Rust.

use tensor8::{
    Addition,
    DType::{F16, F32, I8, I32},
    Device, Interpolation, Norm, Patches2d, Pool2d, Quant, Resize, Result, Tensor,
};

use super::{
    data::{Outcome, random, to_byte, upload},
    layers::{self, DENSE, DEPTHWISE, RGB},
    transformers,
};

type Case = fn(&Device) -> Result<Outcome>;

pub const ALL: &[(&str, Case)] = &[
    ("int8 convolution", |device| DENSE.q8(device)),
    ("int8 convolution of RGB", |device| RGB.q8(device)),
    ("int8 depthwise convolution", |device| DEPTHWISE.q8(device)),
    ("f32 convolution", |device| DENSE.float(device, F32)),
    ("f16 convolution", |device| DENSE.float(device, F16)),
    ("int8 linear layer", layers::q8_linear),
    ("f32 matrix product", layers::batched_product),
    ("int8 matrix product", layers::q8_product),
    ("squeeze-and-excitation", layers::excitation),
    ("f32 attention", |device| transformers::attention(device, F32, 70)),
    ("f32 attention, few keys", |device| transformers::attention(device, F32, 20)),
    ("f16 attention", |device| transformers::attention(device, F16, 70)),
    ("attention over a cache", transformers::decoding),
    ("packed weights, one row", |device| transformers::packed_product(device, 1)),
    ("packed weights, many rows", |device| transformers::packed_product(device, 70)),
    ("top k", transformers::top_k),
    ("dynamic quantization", transformers::dynamic_quantization),
    ("quantization at ties", quantize),
    ("int8 addition", add),
    ("int8 average pooling", average_pool),
    ("integer sum", sum),
    ("argmax", argmax),
    ("softmax down columns", softmax),
    ("layer norm", layer_norm),
    ("tanh", tanh),
    ("NaN and infinity", special_floats),
    ("transpose", transpose),
    ("concatenation", concat),
    ("gather", gather),
    ("linear resize", resize),
    ("im2col", im2col),
    ("col2im", col2im),
    ("over 65,535 workgroups", long_dispatch),
];

/// A GPU's own division, or fast math, would put some of these on the wrong side.
fn quantize(device: &Device) -> Result<Outcome> {
    let scale = 0.037;
    let ties = (-140..140).map(|step| (step as f32 + 0.5) * scale);
    let near = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
    let x = Vec::from_iter(near.chain([f32::NAN, f32::INFINITY, f32::NEG_INFINITY]));
    let found = upload(device, &x, &[x.len()], F32)?.quantize(Quant::i8(scale, 3))?;
    Outcome::exact(found, x.iter().map(|value| to_byte(value / scale, 3)))
}

/// With these scales the fixed-point sum is exact, and a quarter of the sums are ties.
fn add(device: &Device) -> Result<Outcome> {
    let (a, first) = random(device, &[1001], I8, 127)?;
    let b = Vec::from_iter(a.iter().rev().copied());
    let second = upload(device, &b, &[1001], I8)?.with_quant(Quant::i8(0.25, 0))?;
    let found = first
        .with_quant(Quant::i8(0.5, 7))?
        .add_with(&second, &Addition::new().output(Quant::i8(1.0, -2)))?;
    Outcome::exact(found, a.iter().zip(&b).map(|(a, b)| to_byte((a - 7.0) * 0.5 + b * 0.25, -2)))
}

/// Each window is a whole plane.
fn average_pool(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[5, 21, 3, 3], I8, 127)?;
    let found = input.with_quant(Quant::i8(0.3, 0))?.avg_pool2d(&Pool2d::new(3).output(Quant::i8(0.2, 1)))?;
    Outcome::exact(
        found,
        x.chunks(9).map(|window| to_byte(window.iter().sum::<f32>() * (0.3 / 0.2 / 9.0), 1)),
    )
}

fn sum(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[7, 5003], I32, 1000)?;
    Outcome::exact(input.sum([1])?, x.chunks(5003).map(|row| row.iter().sum()))
}

/// Each row holds its maximum several times, and the first must win.
fn argmax(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[9, 1000], F32, 100)?;
    let first_best =
        |row: &[f32]| (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best });
    Outcome::exact(input.argmax([1])?, x.chunks(1000).map(|row| first_best(row) as f32))
}

fn softmax(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[50, 12], F32, 4)?;
    let total = |column: usize| x[column..].iter().step_by(12).map(|value| value.exp()).sum::<f32>();
    Outcome::within(1e-5, input.softmax(0)?, (0..x.len()).map(|at| x[at].exp() / total(at % 12)))
}

fn layer_norm(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[11, 384], F32, 20)?;
    let expected = x.chunks(384).flat_map(|row| {
        let mean = row.iter().sum::<f32>() / 384.0;
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / 384.0;
        row.iter().map(move |value| (value - mean) / (variance + 1e-5).sqrt())
    });
    Outcome::within(1e-4, input.layer_norm(&Norm::new().epsilon(1e-5))?, expected)
}

fn tanh(device: &Device) -> Result<Outcome> {
    let x = Vec::from_iter((-500..500).map(|step| (step as f32 / 100.0).powi(3)));
    Outcome::within(1e-5, upload(device, &x, &[x.len()], F32)?.tanh()?, x.iter().map(|value| value.tanh()))
}

/// Metal compiles with fast math, which may assume that there are none.
fn special_floats(device: &Device) -> Result<Outcome> {
    let x = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1.0, 2.0];
    Outcome::exact(upload(device, &x, &[5], F32)?.relu()?, [f32::NAN, f32::INFINITY, 0.0, 0.0, 2.0])
}

fn transpose(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[13, 31], I8, 127)?;
    Outcome::exact(input.transpose(0, 1)?, (0..x.len()).map(|at| x[at % 13 * 31 + at / 13]))
}

fn concat(device: &Device) -> Result<Outcome> {
    let ((a, first), (b, second)) = (random(device, &[9, 5], I8, 127)?, random(device, &[9, 14], I8, 127)?);
    let rows = a.chunks(5).zip(b.chunks(14)).flat_map(|(a, b)| [a, b].concat());
    Outcome::exact(Tensor::concat([&first, &second], 1)?, rows)
}

fn gather(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[20, 7], I8, 127)?;
    let (rows, indices) = random(device, &[33], I32, 19)?;
    let expected = rows.iter().flat_map(|row| x[row.rem_euclid(20.0) as usize * 7..][..7].to_vec());
    Outcome::exact(input.gather(0, &indices)?, expected)
}

/// Halving an axis averages each pair.
fn resize(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[5, 26], F32, 100)?;
    let found = input.resize([5, 13], &Resize::new(Interpolation::Linear))?;
    Outcome::exact(found, x.chunks(2).map(|pair| pair[0].midpoint(pair[1])))
}

/// The pixel of a 9x9 image that each element of its 9x49 matrix of 3x3 patches holds.
fn patch_pixels() -> impl Iterator<Item = usize> {
    (0..9).flat_map(|tap| (0..49).map(move |window| (window / 7 + tap / 3) * 9 + window % 7 + tap % 3))
}

fn im2col(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[1, 1, 9, 9], I8, 127)?;
    Outcome::exact(input.im2col(&Patches2d::new(3))?, patch_pixels().map(|pixel| x[pixel]))
}

fn col2im(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[1, 9, 49], I8, 127)?;
    let mut image = [0.0; 81];
    patch_pixels().zip(x).for_each(|(pixel, value)| image[pixel] += value);
    Outcome::exact(input.col2im([9, 9], &Patches2d::new(3))?, image)
}

/// Writes just over 64 MiB, which takes a grid of two axes, and checks the last row.
fn long_dispatch(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[1, 8200], I8, 127)?;
    let rows = input.gather(0, &Tensor::from_slice(device, &[0; 8200], [8200])?)?;
    Outcome::exact(rows.gather(0, &Tensor::from_slice(device, &[-1], [1])?)?, x)
}
