//! Which source positions each position of a resized axis reads, and with what weights.

use crate::{
    error::{Result, ensure},
    shape::check_listed,
};

/// How [`Tensor::resize`](crate::Tensor::resize) reads between the source's positions.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest position, or the lower of two.
    Nearest,
    /// The nearest position, or the higher of two.
    NearestTiesUp,
    /// The position at or below.
    Floor,
    /// The position at or above.
    Ceil,
    /// Between the two neighbours.
    Linear,
    /// Keys' cubic over four neighbours, with this coefficient: -0.75 in PyTorch, -0.5 in Pillow.
    Cubic(f32),
}

/// Where position `i` of a result lies in the source. These are ONNX's `coordinate_transformation_mode`s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Alignment {
    /// `(i + 0.5) / scale - 0.5`: the outer edges coincide.
    #[default]
    HalfPixel,
    /// As `HalfPixel`, centred where the scale does not give a whole size.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a result of one position reads position 0.
    PytorchHalfPixel,
    /// The first positions coincide, and so do the last.
    Corners,
    /// `i / scale`.
    Asymmetric,
    /// `(i + 0.5) / scale`, which only opsets 11 and 12 have.
    #[doc(hidden)]
    TfHalfPixel,
}

/// The resizing of one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampling {
    pub input: usize,
    pub output: usize,
    pub scale: f64,
    pub interpolation: Interpolation,
    pub alignment: Alignment,
    /// Where the first and the last position lie, as fractions of the source. Replaces the alignment.
    pub region: Option<(f64, f64)>,
    pub antialias: bool,
    pub exclude_outside: bool,
}

/// The source indices and the weights, each as `[output, count]`. An index of -1 lies outside the source.
pub(crate) struct Taps {
    pub count: usize,
    pub indices: Vec<i32>,
    pub weights: Vec<f32>,
}

impl Taps {
    pub fn change_nothing(&self, input: usize) -> bool {
        let reads_itself = |(at, (&index, &weight)): (usize, (&i32, &f32))| {
            weight == 0.0 || index as usize == at / self.count
        };
        self.indices.len() == input * self.count
            && self.indices.iter().zip(&self.weights).enumerate().all(reads_itself)
    }
}

impl Sampling {
    /// One invocation walks all the taps of a position, and Mesa 22 ends its loops after 65,535 iterations.
    const MAX_TAPS: f64 = 8192.0;

    pub fn taps(&self) -> Result<Taps> {
        ensure!(
            self.scale.is_finite() && self.scale > 0.0,
            "scale {} is not positive and finite",
            self.scale
        );
        ensure!(self.input > 0, "an axis of size 0 cannot grow to {}", self.output);
        // Antialiasing widens the filter as much as the axis shrinks.
        let squeeze = if self.antialias { self.scale.min(1.0) } else { 1.0 };
        let reach = match self.interpolation {
            Interpolation::Linear => (1.0 / squeeze).ceil(),
            Interpolation::Cubic(_) => (2.0 / squeeze).ceil(),
            _ => 0.5,
        };
        ensure!(
            2.0 * reach <= Self::MAX_TAPS,
            "antialiasing at scale {} takes over {} taps; resize in two steps",
            self.scale,
            Self::MAX_TAPS
        );
        let count = (2.0 * reach) as usize;
        check_listed(self.output.saturating_mul(count))?;

        let (mut taps, last) =
            (Taps { count, indices: Vec::new(), weights: Vec::new() }, (self.input - 1) as f64);
        for at in (0..self.output).map(|position| snap(self.source(position as f64))) {
            let first = match self.interpolation {
                Interpolation::Nearest => (at - 0.5).ceil(),
                Interpolation::NearestTiesUp => (at + 0.5).floor(),
                Interpolation::Floor => at.floor(),
                Interpolation::Ceil => at.ceil(),
                Interpolation::Linear | Interpolation::Cubic(_) => at.floor() - reach + 1.0,
            };
            let places = (0..count).map(|tap| first + tap as f64);
            let counts = |place: f64| count == 1 || !self.exclude_outside || (0.0..=last).contains(&place);
            let weights: Vec<f64> = places
                .clone()
                .map(|place| if counts(place) { self.weight((place - at).abs() * squeeze) } else { 0.0 })
                .collect();
            let total: f64 = weights.iter().sum();
            if self.region.is_some() && !(0.0..=last).contains(&at) {
                taps.indices.extend(places.map(|_| -1));
                taps.weights.extend((0..count).map(|tap| f32::from(tap == 0)));
            } else {
                taps.indices.extend(places.map(|place| place.clamp(0.0, last) as i32));
                taps.weights.extend(
                    weights.iter().map(|weight| if total == 0.0 { 0.0 } else { (weight / total) as f32 }),
                );
            }
        }
        Ok(taps)
    }

    fn source(&self, position: f64) -> f64 {
        let (input, exact) = (self.input as f64, self.input as f64 * self.scale);
        let steps = (self.output - 1) as f64;
        let half_pixel = (position + 0.5) / self.scale - 0.5;
        match (self.region, self.alignment) {
            (Some((start, end)), _) if self.output == 1 => (start + end) / 2.0 * (input - 1.0),
            (Some((start, end)), _) => (start + position * (end - start) / steps) * (input - 1.0),
            (None, Alignment::Corners | Alignment::PytorchHalfPixel) if self.output == 1 => 0.0,
            (None, Alignment::HalfPixel | Alignment::PytorchHalfPixel) => half_pixel,
            (None, Alignment::HalfPixelSymmetric) => {
                half_pixel + input / 2.0 * (1.0 - self.output as f64 / exact)
            }
            (None, Alignment::Corners) => position * (input - 1.0) / steps,
            (None, Alignment::Asymmetric) => position / self.scale,
            (None, Alignment::TfHalfPixel) => (position + 0.5) / self.scale,
        }
    }

    fn weight(&self, distance: f64) -> f64 {
        match self.interpolation {
            Interpolation::Linear => (1.0 - distance).max(0.0),
            Interpolation::Cubic(a) if distance <= 1.0 => {
                ((f64::from(a) + 2.0) * distance - f64::from(a) - 3.0) * distance * distance + 1.0
            }
            Interpolation::Cubic(a) if distance < 2.0 => {
                f64::from(a) * (distance - 1.0) * (distance - 2.0).powi(2)
            }
            Interpolation::Cubic(_) => 0.0,
            _ => 1.0,
        }
    }
}

/// Removes the rounding error from a position that is whole or half, where it would decide which neighbour is read:
/// `9 / (18 / 14)` comes out just under 7.
fn snap(at: f64) -> f64 {
    let nearest = (2.0 * at).round() / 2.0;
    if (at - nearest).abs() <= 8.0 * f64::EPSILON * (at.abs() + 1.0) { nearest } else { at }
}
