//! Resizing by interpolation.

use super::Tensor;
use crate::{
    error::{Result, during, ensure},
    op::{
        Op,
        resize::{Alignment, Interpolation, Sampling},
    },
    shape::Shape,
};

/// The options of [`Tensor::resize`], which are those of ONNX's `Resize`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize {
    interpolation: Interpolation,
    alignment: Alignment,
    antialias: bool,
    exclude_outside: bool,
    scales: Option<Vec<f64>>,
    regions: Option<Vec<(f64, f64)>>,
    fill: f32,
}

impl Resize {
    /// With [`Alignment::HalfPixel`], and without antialiasing.
    pub fn new(interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            alignment: Alignment::default(),
            antialias: false,
            exclude_outside: false,
            scales: None,
            regions: None,
            fill: 0.0,
        }
    }

    /// Where the result's positions lie in the source.
    pub fn alignment(self, alignment: Alignment) -> Self {
        Self { alignment, ..self }
    }

    /// Whether a linear or cubic filter widens as an axis shrinks, so that it averages all that it covers.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Whether taps beyond the edge are left out. By default they read the edge.
    pub fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self { exclude_outside, ..self }
    }

    /// The scale of each axis, where that is not just the ratio of its sizes.
    pub fn scales(self, scales: impl Into<Vec<f64>>) -> Self {
        Self { scales: Some(scales.into()), ..self }
    }

    /// Resizes a region: for each axis, where the result's first and last position lie, from 0 at the source's
    /// first to 1 at its last. This replaces the alignment. What falls outside the source is `fill`.
    pub fn crop(self, regions: impl Into<Vec<(f64, f64)>>, fill: f32) -> Self {
        Self { regions: Some(regions.into()), fill, ..self }
    }
}

impl Tensor {
    /// Resizes every axis whose size in `shape` differs. Picking the nearest position keeps the type and one
    /// scale. Blending, and cropping beyond the edge, keep floats and make `f32` of the rest.
    ///
    /// ```
    /// # use tensor8::{Device, Interpolation, Resize, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[0.0f32, 4.0], [1, 2])?;
    /// assert_eq!(x.resize([1, 4], &Resize::new(Interpolation::Linear))?.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `shape` or an option has another number of axes, if a scale is not positive and finite, or if an
    /// empty axis is to grow.
    pub fn resize(&self, shape: impl AsRef<[usize]>, options: &Resize) -> Result<Self> {
        during("resize", || {
            let (shape, rank) = (Shape::new(shape.as_ref())?, self.shape().len());
            let counts = [
                ("sizes", Some(shape.len())),
                ("scales", options.scales.as_ref().map(Vec::len)),
                ("regions", options.regions.as_ref().map(Vec::len)),
            ];
            for (name, count) in counts.into_iter().filter_map(|(name, count)| Some((name, count?))) {
                ensure!(count == rank, "{count} {name} for the {rank} axes of shape {:?}", self.shape());
            }
            // Shrinking first keeps the tensors in between no larger than the input or the result.
            let mut axes: Vec<usize> = (0..rank).rev().collect();
            axes.sort_by_key(|&axis| shape[axis] >= self.shape()[axis]);
            axes.into_iter().try_fold(self.clone(), |x, axis| x.resize_axis(axis, shape[axis], options))
        })
    }

    fn resize_axis(&self, axis: usize, output: usize, options: &Resize) -> Result<Self> {
        if output == 0 {
            return self.slice(axis as isize, ..0);
        }
        let (&Resize { interpolation, alignment, antialias, exclude_outside, fill, .. }, input) =
            (options, self.shape()[axis]);
        let scale =
            options.scales.as_ref().map_or(output as f64 / input.max(1) as f64, |scales| scales[axis]);
        let region = options.regions.as_ref().map(|regions| regions[axis]);
        let taps =
            Sampling { input, output, scale, interpolation, alignment, region, antialias, exclude_outside }
                .taps()?;
        if taps.change_nothing(input) {
            return Ok(self.clone());
        }
        if taps.count == 1 && !taps.indices.contains(&-1) {
            return self.gather(axis as isize, &Self::from_slice(&self.device, &taps.indices, [output])?);
        }
        let indices = Self::from_slice(&self.device, &taps.indices, [output, taps.count])?;
        let weights = Self::from_slice(&self.device, &taps.weights, [output, taps.count])?;
        let op = Op::Interpolate { axis, shape: self.array.shape.with(axis, output)?, fill };
        Self::apply(op, &[Some(&self.to_float()?), Some(&indices), Some(&weights)])
    }
}
