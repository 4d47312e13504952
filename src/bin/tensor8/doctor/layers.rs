//! The checks of convolutions and matrix products. Their sizes leave the last tile of each axis partly empty.

use tensor8::{Conv2d, DType, Device, Linear, Program, Quant, Result};

use super::data::{Outcome, random, to_byte};

/// A 3x3 convolution of one square image, with a padding of 1.
#[derive(Clone, Copy)]
pub struct Layer {
    inputs: usize,
    outputs: usize,
    groups: usize,
}

const SIDE: usize = 27;
pub const DENSE: Layer = Layer { inputs: 40, outputs: 72, groups: 1 };
pub const RGB: Layer = Layer { inputs: 3, outputs: 40, groups: 1 };
pub const DEPTHWISE: Layer = Layer { inputs: 22, outputs: 22, groups: 22 };

impl Layer {
    /// The scales are no powers of two, so the device's float rounding is checked too.
    pub fn q8(self, device: &Device) -> Result<Outcome> {
        let (x_scale, w_scale, y_scale) = (0.03, 0.007, 0.4);
        let (x, input) = random(device, &self.input_shape(), DType::I8, 127)?;
        let (w, weights) = random(device, &self.weight_shape(), DType::I8, 127)?;
        let (b, bias) = random(device, &[self.outputs], DType::I32, 5000)?;
        let conv = self.options().bias(&bias).output(Quant::i8(y_scale, 5));
        let found = input
            .with_quant(Quant::i8(x_scale, -9))?
            .conv2d(&weights.with_quant(Quant::i8(w_scale, 0))?, &conv)?;

        let centered = Vec::from_iter(x.iter().map(|value| value + 9.0));
        let sums = self.sums(&centered, &w).into_iter().enumerate();
        let multiplier = x_scale * w_scale / y_scale;
        Outcome::exact(found, sums.map(|(at, sum)| to_byte((sum + b[at / (SIDE * SIDE)]) * multiplier, 5)))
    }

    /// Small integers, whose sums are exact in any order, even as `f16`.
    pub fn float(self, device: &Device, dtype: DType) -> Result<Outcome> {
        let (x, input) = random(device, &self.input_shape(), dtype, 2)?;
        let (w, weights) = random(device, &self.weight_shape(), dtype, 2)?;
        let found = input.conv2d(&weights, &self.options().relu())?;
        Outcome::exact(found, self.sums(&x, &w).into_iter().map(|sum| sum.max(0.0)))
    }

    fn input_shape(self) -> [usize; 4] {
        [1, self.inputs, SIDE, SIDE]
    }

    fn weight_shape(self) -> [usize; 4] {
        [self.outputs, self.inputs / self.groups, 3, 3]
    }

    fn options(self) -> Conv2d {
        Conv2d::new().padding(1).groups(self.groups)
    }

    fn sums(self, x: &[f32], weights: &[f32]) -> Vec<f32> {
        let depth = self.inputs / self.groups;
        let sum = |at: usize| {
            let (channel, row, column) = (at / (SIDE * SIDE), at / SIDE % SIDE, at % SIDE);
            let first_input = channel / (self.outputs / self.groups) * depth;
            let product = |k: usize| {
                let [row, column] = [row + k / 3 % 3, column + k % 3].map(|padded| padded.wrapping_sub(1));
                let value = || x[((first_input + k / 9) * SIDE + row) * SIDE + column];
                (row < SIDE && column < SIDE).then(|| value() * weights[channel * depth * 9 + k])
            };
            (0..depth * 9).filter_map(product).sum()
        };
        (0..self.outputs * SIDE * SIDE).map(sum).collect()
    }
}

/// One row times a Q8 matrix, as in a classifier's last layer.
pub fn q8_linear(device: &Device) -> Result<Outcome> {
    let (x, input) = random(device, &[1, 1000], DType::I8, 127)?;
    let (w, weights) = random(device, &[37, 1000], DType::I8, 127)?;
    let [input, weights] = [input, weights].map(|tensor| tensor.with_quant(Quant::i8(1.0, 0)));
    let found = input?.linear(&weights?, &Linear::new().output_dtype(DType::I32))?;
    Outcome::exact(found, w.chunks(1000).map(|row| row.iter().zip(&x).map(|(w, x)| w * x).sum()))
}

pub fn batched_product(device: &Device) -> Result<Outcome> {
    let [batch, m, k, n] = [3, 70, 50, 45];
    let (a, left) = random(device, &[batch, m, k], DType::F32, 8)?;
    let (b, right) = random(device, &[batch, k, n], DType::F32, 8)?;
    let sum = |at: usize| (0..k).map(|i| a[at / n * k + i] * b[(at / (m * n) * k + i) * n + at % n]).sum();
    Outcome::exact(left.matmul(&right)?, (0..batch * m * n).map(sum))
}

/// Both sides have zero points, and the right one is gathered along its columns.
pub fn q8_product(device: &Device) -> Result<Outcome> {
    let [batch, m, k, n] = [3, 70, 50, 44];
    let (a, left) = random(device, &[batch, m, k], DType::I8, 127)?;
    let (b, right) = random(device, &[batch, k, n], DType::I8, 127)?;
    let [left, right] = [left.with_quant(Quant::i8(1.0, -9))?, right.with_quant(Quant::i8(1.0, 4))?];
    let term =
        |at: usize, i: usize| (a[at / n * k + i] + 9.0) * (b[(at / (m * n) * k + i) * n + at % n] - 4.0);
    let found = left.matmul_with(&right, &Linear::new().output_dtype(DType::I32))?;
    Outcome::exact(found, (0..batch * m * n).map(|at| (0..k).map(|i| term(at, i)).sum()))
}

/// Two small layers turn one pixel into the gates that scale an image, which a program does in one dispatch.
pub fn excitation(device: &Device) -> Result<Outcome> {
    let [channels, hidden, pixels] = [72, 10, 90];
    let (x, image) = random(device, &[1, channels, pixels, 1], DType::I8, 127)?;
    let (mut gates, pooled) = random(device, &[1, channels, 1, 1], DType::I8, 100)?;
    let mut layers = Vec::new();
    for (outputs, limit) in [(hidden, 3), (channels, 4)] {
        let (w, weights) = random(device, &[outputs, gates.len(), 1, 1], DType::I8, limit)?;
        let sum = |row: &[f32]| row.iter().zip(&gates).map(|(w, x)| w * x).sum::<f32>();
        gates = w.chunks(gates.len()).map(|row| to_byte(sum(row) / 16.0, 0)).collect();
        layers.push(weights);
    }
    let conv = |scale: f32| Conv2d::new().output(Quant::i8(scale, 0));
    let image = image.with_quant(Quant::i8(1.0, 0))?;
    let program = Program::trace([pooled.spec()], |[pooled]| {
        let gates = pooled.conv2d(&layers[0], &conv(16.0))?.conv2d(&layers[1], &conv(256.0))?;
        image.mul(&gates)?.quantize(Quant::i8(16384.0, 3))
    })?;
    Outcome::exact(
        program.run([&pooled])?,
        (0..x.len()).map(|at| to_byte(x[at] * gates[at / pixels] / 64.0, 3)),
    )
}
