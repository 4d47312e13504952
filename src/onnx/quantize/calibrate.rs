//! Runs the samples through the float model, and finds the scale of each activation.

use std::collections::HashMap;

use super::{
    draft::Draft,
    histogram::{Histogram, Ranges},
    placement::Activation,
};
use crate::{
    Calibrator, DType, Tensor,
    error::{Error, Result, bail, ensure},
    onnx::model::Outputs,
    op::quant::HISTOGRAM_BINS,
};

pub(super) type Sample = Vec<(String, Tensor)>;
/// The scale and the zero point of each activation.
pub(super) type Scales = HashMap<String, (f32, i8)>;

pub(super) struct Samples<'a> {
    pub count: usize,
    /// Gives `None` if the caller's function has failed.
    pub fetch: &'a mut dyn FnMut(usize) -> Option<Sample>,
}

impl Samples<'_> {
    /// Gives `visit` every `stride`th sample, and names the sample in an error.
    pub fn visit(
        &mut self,
        stride: usize,
        mut visit: impl FnMut(&[(&str, &Tensor)]) -> Result<()>,
    ) -> Result<()> {
        for index in (0..self.count).step_by(stride) {
            let Some(sample) = (self.fetch)(index) else {
                bail!(InvalidArgument, "sample {index} is missing")
            };
            let inputs = Vec::from_iter(sample.iter().map(|(name, x)| (name.as_str(), x)));
            let outcome =
                inputs.iter().try_for_each(|&(name, x)| check_finite(name, x)).and_then(|()| visit(&inputs));
            outcome.map_err(|error| {
                Error::new(error.kind(), format_args!("sample {index}: {}", error.message()))
            })?;
        }
        Ok(())
    }
}

fn check_finite(name: &str, x: &Tensor) -> Result<()> {
    if x.dtype().is_float() && !x.shape().contains(&0) {
        let is_finite = x.abs()?.less(f32::INFINITY)?.cast(DType::I32)?.min(..)?.to_vec::<i32>()?;
        ensure!(is_finite == [1], "input {name:?} holds a NaN or an infinity");
    }
    Ok(())
}

pub(super) fn activations(
    draft: &Draft,
    chosen: &[Activation],
    ranges: Ranges,
    samples: &mut Samples<'_>,
) -> Result<Scales> {
    let names = Vec::from_iter(chosen.iter().filter(|one| one.like.is_none()).map(|one| one.name.clone()));
    let probe = draft.clone().showing(names.iter().cloned()).load()?;
    let mut calibrators = vec![Calibrator::new(); names.len()];
    samples.visit(1, |inputs| {
        let values = probe.run(inputs.iter().copied())?;
        calibrators.iter_mut().zip(&*values).try_for_each(|(calibrator, x)| calibrator.observe(x))
    })?;
    let mut histograms = Vec::new();
    for (name, calibrator) in names.iter().zip(calibrators) {
        let (low, high) = calibrator.range()?;
        ensure!(
            (high - low).is_finite(),
            "the samples give {name:?} the range {low} to {high}, which no scale covers"
        );
        histograms.push(Histogram {
            low: low.min(0.0),
            high: high.max(0.0),
            counts: vec![0; HISTOGRAM_BINS],
        });
    }
    if ranges != Ranges::MinMax {
        samples.visit(1, |inputs| count(&probe.run(inputs.iter().copied())?, &mut histograms))?;
    }
    let mut scales: Scales =
        names.into_iter().zip(histograms.iter().map(|histogram| covering(ranges.pick(histogram)))).collect();
    for Activation { name, like } in chosen {
        scales.extend(like.as_ref().and_then(|like| scales.get(like)).map(|&shared| (name.clone(), shared)));
    }
    Ok(scales)
}

/// The GPU counts one sample, and the host keeps the totals, which would overflow an `i32`.
fn count(values: &Outputs, histograms: &mut [Histogram]) -> Result<()> {
    let read = |(x, histogram): (&Tensor, &Histogram)| x.histogram(histogram.low, histogram.high)?.read();
    let reads = values.iter().zip(&*histograms).map(read).collect::<Result<Vec<_>>>()?;
    for (histogram, read) in histograms.iter_mut().zip(reads) {
        let counts: Vec<i32> = read.wait()?;
        histogram.counts.iter_mut().zip(counts).for_each(|(total, count)| *total += count as u64);
    }
    Ok(())
}

/// The scale and the zero point for a range, widened to hold 0.
fn covering((low, high): (f32, f32)) -> (f32, i8) {
    let scale = Some((high.max(0.0) - low.min(0.0)) / 255.0).filter(|scale| *scale > 1e-15).unwrap_or(1.0);
    (scale, (-128.0 - low.min(0.0) / scale).round_ties_even() as i8)
}
