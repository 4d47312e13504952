//! Pooling over regions of interest, as a gather of each bin's pixels and a reduction.

use super::{Call, Kernel, call::counting, operator::single};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, lower::MEASURES, port::ElementType, value::Value},
};

/// The samples along one axis, as tensors that broadcast to `[regions, rows, columns, row samples, column samples]`.
struct Samples {
    /// The position and the weight of the pixel before each sample, and of the one after it.
    taps: [(Tensor, Tensor); 2],
    /// Whether the region has this sample. Regions with fewer than the most are padded.
    exists: Tensor,
}

/// Where the regions lie along one axis, each as `[regions, 1, 1, 1, 1]`.
struct Bins {
    start: Tensor,
    size: Tensor,
    samples: Tensor,
}

impl Bins {
    /// `axis` is 0 for rows and 1 for columns. It has `count` bins of at most `most` samples, over `length` pixels.
    fn samples(&self, axis: usize, count: usize, most: usize, length: usize) -> Result<Samples> {
        let (bin, sample) =
            (counting(self.start.device(), count, 3 - axis)?, counting(self.start.device(), most, 1 - axis)?);
        let within_bin = sample.add(0.5)?.mul(&self.size)?.div(&self.samples.maximum(1)?)?;
        let at = self.start.add(&bin.mul(&self.size)?)?.add(&within_bin)?;
        let exists = sample.less(&self.samples)?;
        let counts = at.greater_or_equal(-1)?.and(&at.less_or_equal(length as f32)?)?.and(&exists)?;
        let last = length.max(1) as i32 - 1;
        let at = at.clamp(0.0, last as f32)?;
        let (before, fraction) = (at.floor()?.cast(DType::I32)?, at.sub(&at.floor()?)?);
        let after = (before.add(1)?.minimum(last)?, counts.select(&fraction, 0)?);
        Ok(Samples { taps: [(before, counts.select(&fraction.neg()?.add(1)?, 0)?), after], exists })
    }
}

/// Without a sampling ratio the number of samples depends on the regions. `lower` then adds a copy of the node that only
/// measures the most along each axis, and makes that the last input of this one.
pub(super) fn roi_align(attributes: &mut Attributes) -> Result<Kernel> {
    let half_pixel = attributes.opset >= 16
        && attributes.choice(
            "coordinate_transformation_mode",
            &[("half_pixel", true), ("output_half_pixel", false)],
        )?;
    let (is_max, measures) =
        (attributes.choice("mode", &[("avg", false), ("max", true)])?, attributes.flag(MEASURES, false));
    let counts =
        [attributes.size("output_height")?.unwrap_or(1), attributes.size("output_width")?.unwrap_or(1)];
    let (ratio, scale) =
        (attributes.size("sampling_ratio")?.unwrap_or(0), attributes.float("spatial_scale").unwrap_or(1.0));
    single(move |call| {
        let (x, regions, images) = (call.input(0)?, call.input(1)?, call.input(2)?);
        let (&[batch, channels, height, width], &[count, 4]) = (x.shape(), regions.shape()) else {
            bail!(
                InvalidArgument,
                "shapes {:?} and {:?} are not images and regions",
                x.shape(),
                regions.shape()
            );
        };
        ensure!(
            images.shape() == [count],
            "batch indices of shape {:?} do not fit {count} regions",
            images.shape()
        );
        let corners = regions.tensor()?.dequantize()?.mul(scale)?.sub(if half_pixel { 0.5 } else { 0.0 })?;
        // A region is listed as x1, y1, x2, y2.
        let edge =
            |column: usize| corners.slice(1, column as isize..=column as isize)?.reshape([count, 1, 1, 1, 1]);
        let bins = |axis: usize| -> Result<Bins> {
            let (start, end) = (edge(1 - axis)?, edge(3 - axis)?);
            let extent = if half_pixel { end.sub(&start) } else { end.sub(&start)?.maximum(1) }?;
            let size = extent.div(counts[axis] as f32)?;
            let samples = if ratio > 0 {
                Tensor::from_slice(call.device, &[ratio as f32], [])
            } else {
                size.ceil()?.maximum(0)
            }?;
            Ok(Bins { start, size, samples })
        };
        let bins = [bins(0)?, bins(1)?];
        if measures {
            let most = |axis: usize| bins[axis].samples.max(..)?.maximum(1)?.reshape([1]);
            return Value::new(ElementType::I32, Tensor::concat(&[most(0)?, most(1)?], 0)?);
        }
        let most = |axis: usize| match ratio {
            0 => call.input(3)?.integers().map(|most| most[axis].max(1) as usize),
            _ => Ok(ratio),
        };
        let (rows, columns) = (
            bins[0].samples(0, counts[0], most(0)?, height)?,
            bins[1].samples(1, counts[1], most(1)?, width)?,
        );
        let images = images.tensor()?.reshape([count, 1, 1, 1, 1])?;
        check_images(call, &images, batch)?;

        let pixels =
            x.tensor()?.dequantize()?.permute([0, 2, 3, 1])?.reshape([batch * height * width, channels])?;
        let per_channel = |x: Tensor| x.reshape([x.shape(), &[1]].concat());
        let pairs = rows.taps.iter().flat_map(|row| columns.taps.iter().map(move |column| (row, column)));
        let mut terms = pairs.map(|((row, row_weight), (column, column_weight))| {
            let positions = images.mul(height as i32)?.add(row)?.mul(width as i32)?.add(column)?;
            pixels.gather(0, &positions)?.mul(&per_channel(row_weight.mul(column_weight)?)?)
        });
        let first = terms.next().expect("a sample has four taps")?;
        let total = per_channel(bins[0].samples.mul(&bins[1].samples)?)?;
        let pooled = if is_max {
            // ONNX takes the largest weighted pixel, not the largest interpolated sample.
            let largest = terms.try_fold(first, |largest, term| largest.maximum(&term?))?;
            let padded =
                per_channel(rows.exists.and(&columns.exists)?)?.select(&largest, f32::NEG_INFINITY)?;
            total.equal(0)?.select(0, &padded)?.max(vec![3, 4])
        } else {
            terms.try_fold(first, |sum, term| sum.add(&term?))?.div(&total.maximum(1)?)?.sum(vec![3, 4])
        }?;
        x.like(pooled.permute([0, 3, 1, 2])?)
    })
}

/// The size of a bin depends on the regions, so `lower` adds a node that measures the largest, as for [`roi_align`].
pub(super) fn max_roi_pool(attributes: &mut Attributes) -> Result<Kernel> {
    let (scale, measures) =
        (attributes.float("spatial_scale").unwrap_or(1.0), attributes.flag(MEASURES, false));
    let counts = match attributes.sizes("pooled_shape")?.as_deref() {
        Some(&[rows @ 1..=0xffff, columns @ 1..=0xffff]) => [rows as i32, columns as i32],
        other => bail!(Unsupported, "attribute pooled_shape = {:?}", other.unwrap_or_default()),
    };
    single(move |call| {
        let (x, regions) = (call.input(0)?, call.input(1)?);
        let (&[batch, channels, height, width], &[count, 5]) = (x.shape(), regions.shape()) else {
            bail!(
                InvalidArgument,
                "shapes {:?} and {:?} are not images and regions",
                x.shape(),
                regions.shape()
            );
        };
        // A region is listed as its image, x1, y1, x2, y2.
        let regions = regions.tensor()?.dequantize()?;
        let column = |at: usize| regions.slice(1, at as isize..=at as isize)?.reshape([count, 1, 1, 1, 1]);
        // The first pixel of each bin along an axis, and the one after its last.
        let bins = |axis: usize| -> Result<(Tensor, Tensor)> {
            let (bins, length) = (counts[axis], [height, width][axis] as i32);
            let edge = |at: usize| {
                let (exact, limit) = (column(at)?.mul(scale)?, (1 << 29) / bins);
                let is_far = exact.abs()?.less(limit)?.not()?;
                call.checks
                    .forbid(&is_far, &format!("a region's corner is over {limit} pixels from the image"))?;
                // Halves round away from zero.
                let distance = exact.abs()?.add(0.5)?.floor()?;
                exact.less(0)?.select(&distance.neg()?, &distance)?.cast(DType::I32)
            };
            let start = edge(2 - axis)?;
            let extent = edge(4 - axis)?.sub(&start)?.add(1)?.maximum(1)?;
            let before = counting(call.device, bins as usize, 3 - axis)?.mul(&extent)?;
            let pixel = |scaled: &Tensor| scaled.div(bins)?.add(&start)?.maximum(0)?.minimum(length);
            Ok((pixel(&before)?, pixel(&before.add(&extent)?.add(bins - 1)?)?))
        };
        let bins = [bins(0)?, bins(1)?];
        if measures {
            let most = |(first, end): &(Tensor, Tensor)| end.sub(first)?.max(..)?.maximum(1)?.reshape([1]);
            return Value::new(ElementType::I32, Tensor::concat(&[most(&bins[0])?, most(&bins[1])?], 0)?);
        }
        let (most, images) = (call.input(2)?.integers()?, column(0)?.cast(DType::I32)?);
        check_images(call, &images, batch)?;
        // A bin that is smaller than the largest repeats its last pixel.
        let taps = |axis: usize| {
            let ((first, end), tap) = (&bins[axis], counting(call.device, most[axis] as usize, 1 - axis)?);
            first.add(&tap)?.minimum(&end.sub(1)?)?.maximum(0)
        };
        let positions = images.mul(height as i32)?.add(&taps(0)?)?.mul(width as i32)?.add(&taps(1)?)?;
        let pixels =
            x.tensor()?.dequantize()?.permute([0, 2, 3, 1])?.reshape([batch * height * width, channels])?;
        let has_pixels = bins[0].0.less(&bins[0].1)?.and(&bins[1].0.less(&bins[1].1)?)?;
        let has_pixels = has_pixels.reshape([&has_pixels.shape()[..3], &[1]].concat())?;
        x.like(has_pixels.select(&pixels.gather(0, &positions)?.max(vec![3, 4])?, 0)?.permute([0, 3, 1, 2])?)
    })
}

fn check_images(call: &Call<'_>, images: &Tensor, batch: usize) -> Result<()> {
    let outside = images.less(0)?.or(&images.greater_or_equal(batch as i32)?)?;
    call.checks.forbid(&outside, &format!("a batch index is beyond the range of {batch} images"))
}
