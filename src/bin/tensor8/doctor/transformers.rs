//! The checks of the kernels that transformers and language models run.

use tensor8::{Attention, DType, Device, Projection, Result, State, WeightFormat, Weights, f16};

use super::data::{Outcome, noise, random, to_byte, upload};

const FEATURES: usize = 24;
const SCALE: f32 = 0.125;

/// Causal attention of one head, whose queries, keys and values are all `x`.
fn attended(x: &[f32]) -> Vec<f32> {
    let rows = Vec::from_iter(x.chunks(FEATURES));
    let one = |query: usize| {
        let score = |key: &&[f32]| SCALE * key.iter().zip(rows[query]).map(|(a, b)| a * b).sum::<f32>();
        let weights = Vec::from_iter(rows[..=query].iter().map(|key| score(key).exp()));
        let (total, rows) = (weights.iter().sum::<f32>(), &rows);
        (0..FEATURES).map(move |at| {
            weights.iter().zip(rows).map(|(weight, row)| weight * row[at]).sum::<f32>() / total
        })
    };
    (0..rows.len()).flat_map(one).collect()
}

pub fn attention(device: &Device, dtype: DType, positions: usize) -> Result<Outcome> {
    let (x, input) = random(device, &[1, 1, positions, FEATURES], dtype, 1)?;
    let found = input.attention(&input, &input, &Attention::new().causal().scale(SCALE))?;
    Outcome::within(if dtype == DType::F16 { 2e-3 } else { 2e-5 }, found, attended(&x))
}

/// A prompt, and then one more token.
pub fn decoding(device: &Device) -> Result<Outcome> {
    let (x, state) = (noise(70 * FEATURES, 1), State::new(device, [1, 128, 1, FEATURES])?);
    let step = |rows: &[f32]| {
        let tokens = upload(device, rows, &[rows.len() / FEATURES, 1, FEATURES], DType::F32)?;
        let y = state.attend(0, [&tokens; 3], &Attention::new().causal().scale(SCALE))?;
        state.advance(rows.len() / FEATURES).map(|()| y)
    };
    let prompt = x.len() - FEATURES;
    step(&x[..prompt])?;
    Outcome::within(2e-5, step(&x[prompt..])?, attended(&x).split_off(prompt))
}

/// Small integers times weights whose scale is a half, so that every sum is exact.
pub fn packed_product(device: &Device, rows: usize) -> Result<Outcome> {
    let [outputs, inputs] = [45, 96];
    let ((x, input), codes) = (random(device, &[rows, inputs], DType::F32, 4)?, noise(outputs * inputs, 100));
    let block = |codes: &[f32]| {
        [&f16::from_f32(0.5).to_le_bytes()[..], &Vec::from_iter(codes.iter().map(|&code| code as i8 as u8))]
            .concat()
    };
    let bytes = Vec::from_iter(codes.chunks(32).flat_map(block));
    let weights = Weights::from_bytes(device, WeightFormat::Q8_0, &bytes, [outputs, inputs])?;
    let sum = |at: usize| {
        (0..inputs).map(|k| x[at / outputs * inputs + k] * codes[at % outputs * inputs + k] / 2.0).sum()
    };
    Outcome::exact(input.project(&weights, &Projection::new())?, (0..rows * outputs).map(sum))
}

/// Values from -51 to 204 get the scale 1, and as `i8` the zero point -77.
pub fn dynamic_quantization(device: &Device) -> Result<Outcome> {
    let x = [vec![-51.0, 204.0], Vec::from_iter(noise(5001, 200).iter().map(|value| value / 4.0))].concat();
    let found = upload(device, &x, &[x.len()], DType::F32)?.quantize_dynamic(DType::I8)?;
    Outcome::exact(found, x.iter().map(|&value| to_byte(value, -77)))
}

pub fn top_k(device: &Device) -> Result<Outcome> {
    let (mut x, input) = random(device, &[3001], DType::F32, 5000)?;
    x.sort_by(|a, b| b.total_cmp(a));
    Outcome::exact(input.topk(40, 0)?.0, x[..40].to_vec())
}
