//! Fourier transforms, as a product with the transform's matrix, and the windows and filters that go with them.

use std::f64::consts::TAU;

use super::{
    Call, Kernel, Operator,
    call::{axis, counting, sizes},
    operator::{op, single},
};
use crate::{
    Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
    shape::check_listed,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("DFT", dft).host(&[1, 2]),
    op("STFT", stft).host(&[1, 3]),
    op("HannWindow", |attributes| window(attributes, [0.5, 0.5, 0.0])).host(&[0]),
    op("HammingWindow", hamming).host(&[0]),
    op("BlackmanWindow", |attributes| window(attributes, [0.42, 0.5, 0.08])).host(&[0]),
    op("MelWeightMatrix", mel_weights).host(&[0, 1, 2, 3, 4]),
];

fn size(value: &Value) -> Result<usize> {
    Ok(sizes(&[value.scalar()? as i64])?[0])
}

/// Added to the imaginary parts of a real signal's bins, where it shows only in those that are 0.
///
/// The first and the middle bin are real, so a negative one lies on the branch cut of its phase. PyTorch gives it π, but exports
/// `atan2` in a form that gives -π unless the imaginary part is above 0, and NaN if both parts are 0. A vocoder then sounds wrong.
/// ONNX Runtime's rounding mostly avoids both, except for lengths that are powers of two, which get no offset here either.
const IMAGINARY_OFFSET: f32 = f32::MIN_POSITIVE;

#[derive(Clone, Copy)]
struct Transform {
    inverse: bool,
    /// Whether the spectrum omits its mirrored half. The signal is then real.
    one_sided: bool,
}

impl Transform {
    /// Transforms `[.., samples, 1 or 2]`, cut or padded with zeros to `length`.
    fn apply(self, x: &Tensor, length: usize) -> Result<Tensor> {
        let (outer, &[samples, parts @ (1 | 2)]) = x.shape().split_at(x.shape().len().saturating_sub(2))
        else {
            bail!(
                InvalidArgument,
                "the last axis of shape {:?} holds neither reals nor complex pairs",
                x.shape()
            );
        };
        ensure!(length > 0, "the transform's length is 0");
        let (half, to_real) = (length / 2 + 1, self.one_sided && self.inverse);
        let used = samples.min(if to_real { half } else { length });
        let (outputs, output_parts) =
            (if self.one_sided && !self.inverse { half } else { length }, if to_real { 1 } else { 2 });
        check_listed((used * parts).saturating_mul(outputs).saturating_mul(output_parts))?;

        let has_offset = parts == 1 && !self.inverse && !length.is_power_of_two();
        let mut matrix = Vec::new();
        for (sample, part) in (0..used).flat_map(|sample| (0..parts).map(move |part| (sample, part))) {
            let is_mirrored = to_real && sample > 0 && 2 * sample != length;
            let gain = if self.inverse { f64::from(1 + u8::from(is_mirrored)) / length as f64 } else { 1.0 };
            for output in 0..outputs {
                let turns = (sample as u64 * output as u64 % length as u64) as f64 / length as f64;
                let (sin, cos) = (if self.inverse { TAU } else { -TAU } * turns).sin_cos();
                // The rounded sine of π would outweigh the offset.
                let sin = if has_offset && turns == 0.5 { 0.0 } else { sin };
                let entries = if part == 0 { [cos, sin] } else { [-sin, cos] };
                matrix.extend(entries[..output_parts].iter().map(|entry| (gain * entry) as f32));
            }
        }
        let matrix = Tensor::from_slice(x.device(), &matrix, [used * parts, outputs * output_parts])?;
        let rows = x.slice(-2, ..used as isize)?.reshape([outer.iter().product(), used * parts])?;
        let bins = rows.matmul(&matrix)?.reshape([outer, &[outputs, output_parts]].concat())?;
        if has_offset {
            bins.add(&Tensor::from_slice(x.device(), &[0.0, IMAGINARY_OFFSET], [2])?)
        } else {
            Ok(bins)
        }
    }
}

fn dft(attributes: &mut Attributes) -> Result<Kernel> {
    let transform = Transform {
        inverse: attributes.flag("inverse", false),
        one_sided: attributes.flag("onesided", false),
    };
    let stated = attributes.int("axis").unwrap_or(if attributes.opset < 20 { 1 } else { -2 });
    single(move |call| {
        let (x, rank) = (call.input(0)?, call.input(0)?.shape().len());
        let along = axis(call.optional(2).map_or(Ok(stated as f64), Value::scalar)? as i64, rank)?;
        ensure!(along + 1 < rank, "axis {along} of shape {:?} holds the complex parts", x.shape());
        let samples = x.shape()[along];
        let whole =
            if transform.inverse && transform.one_sided { 2 * samples.saturating_sub(1) } else { samples };
        let rows = x.tensor()?.dequantize()?.transpose(along as isize, -2)?;
        x.like(
            transform
                .apply(&rows, call.optional(1).map_or(Ok(whole), size)?)?
                .transpose(along as isize, -2)?,
        )
    })
}

fn stft(attributes: &mut Attributes) -> Result<Kernel> {
    let transform = Transform { inverse: false, one_sided: attributes.flag("onesided", true) };
    single(move |call| {
        let (x, step, window) = (call.input(0)?, size(call.input(1)?)?, call.optional(2));
        // PyTorch exports a real signal without its last axis.
        let (&[batch, samples] | &[batch, samples, _]) = x.shape() else {
            bail!(InvalidArgument, "shape {:?} is not a batch of signals", x.shape());
        };
        let length = call.optional(3).map_or(Ok(window.map_or(samples, Value::elements)), size)?;
        ensure!(
            step > 0 && length <= samples && window.is_none_or(|window| window.shape() == [length]),
            "frames of {length} in steps of {step}, with a window of shape {:?}, do not fit {samples} samples",
            window.map(Value::shape)
        );
        let starts = counting(call.device, (samples - length) / step + 1, 1)?.mul(step.min(samples) as i32)?;
        let signal =
            x.tensor()?.dequantize()?.reshape([batch, samples, x.shape().get(2).copied().unwrap_or(1)])?;
        let frames = signal.gather(1, &starts.add(&counting(call.device, length, 0)?)?)?;
        let frames = window
            .map_or(Ok(frames.clone()), |window| frames.mul(&window.reshape(&[length, 1])?.tensor()?))?;
        x.like(transform.apply(&frames, length)?)
    })
}

fn output_type(attributes: &mut Attributes) -> Result<ElementType> {
    Ok(attributes.element_type("output_datatype")?.unwrap_or(ElementType::F32))
}

/// A cosine-sum window with these three coefficients.
fn window(attributes: &mut Attributes, [a0, a1, a2]: [f64; 3]) -> Result<Kernel> {
    let (ty, periodic) = (output_type(attributes)?, attributes.flag("periodic", true));
    single(move |call| {
        let length = size(call.input(0)?)?;
        let step = TAU / (length as f64 - f64::from(!periodic));
        let value =
            |index: usize| a0 - a1 * (step * index as f64).cos() + a2 * (2.0 * step * index as f64).cos();
        Value::host(call.device, ty, &[length], (0..length).map(value))
    })
}

fn hamming(attributes: &mut Attributes) -> Result<Kernel> {
    if attributes.opset < 29 {
        return window(attributes, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
    }
    let [alpha, beta] = [("alpha", 0.54), ("beta", 0.46)]
        .map(|(name, default)| attributes.float(name).unwrap_or(default).into());
    window(attributes, [alpha, beta, 0.0])
}

fn mel_weights(attributes: &mut Attributes) -> Result<Kernel> {
    let ty = output_type(attributes)?;
    single(move |call: &Call<'_>| {
        let (bands, length) = (size(call.input(0)?)?, size(call.input(1)?)?);
        let (rate, bins) = (call.input(2)?.scalar()?, length / 2 + 1);
        let mel = |position: usize| {
            call.input(position)?.scalar().map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10())
        };
        let (low, high) = (mel(3)?, mel(4)?);
        let edge = |index: usize| {
            let hertz =
                700.0 * (10f64.powf((low + index as f64 * (high - low) / (bands + 2) as f64) / 2595.0) - 1.0);
            ((length + 1) as f64 * hertz / rate).floor()
        };
        let weight = |bin: f64, [start, peak, end]: [f64; 3]| match bin {
            _ if bin == peak => 1.0,
            _ if (start..peak).contains(&bin) => (bin - start) / (peak - start),
            _ if (peak..end).contains(&bin) => (end - bin) / (end - peak),
            _ => 0.0,
        };
        let row =
            |bin: usize| (0..bands).map(move |band| weight(bin as f64, [band, band + 1, band + 2].map(edge)));
        ensure!(bands > 0, "the number of bands is 0");
        Value::host(call.device, ty, &[bins, bands], (0..bins).flat_map(row))
    })
}
