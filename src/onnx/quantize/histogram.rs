//! Picks a range from the distribution of an activation's values.

use crate::error::{Result, ensure};

/// How calibration picks the range of an activation. Values beyond it saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Ranges {
    /// From the least value of all samples to the greatest.
    #[default]
    MinMax,
    /// Each end has this percentage of the values on its inner side, such as 99.99. It must be over 50.
    Percentile(f64),
    /// The range for which rounding and saturation together make the least squared error.
    LeastSquares,
}

/// Counts in equal bins from `low` to `high`, which have 0 between them.
pub(super) struct Histogram {
    pub low: f32,
    pub high: f32,
    pub counts: Vec<u64>,
}

impl Ranges {
    pub(super) fn check(self) -> Result<()> {
        if let Self::Percentile(percent) = self {
            ensure!(
                percent > 50.0 && percent <= 100.0,
                "the percentile {percent} is not over 50 and at most 100"
            );
        }
        Ok(())
    }

    pub(super) fn pick(self, histogram: &Histogram) -> (f32, f32) {
        let counts = &histogram.counts;
        let [first, end] = match self {
            Self::MinMax => [0, counts.len()],
            Self::Percentile(percent) => {
                let tail = counts.iter().sum::<u64>() as f64 * (1.0 - percent / 100.0);
                [bins_within(counts.iter(), tail), counts.len() - bins_within(counts.iter().rev(), tail)]
            }
            Self::LeastSquares => histogram.least_squares(),
        };
        (histogram.at(first as f64) as f32, histogram.at(end as f64) as f32)
    }
}

/// How many of the first bins hold no more than `most` values together.
fn bins_within<'a>(counts: impl Iterator<Item = &'a u64>, most: f64) -> usize {
    let sums = counts.scan(0, |sum, count| {
        *sum += count;
        Some(*sum)
    });
    sums.take_while(|&sum| sum as f64 <= most).count()
}

impl Histogram {
    fn at(&self, bin: f64) -> f64 {
        f64::from(self.low) + (f64::from(self.high) - f64::from(self.low)) * bin / self.counts.len() as f64
    }

    /// Moves each end in turn to its best place, twice.
    fn least_squares(&self) -> [usize; 2] {
        const STRIDE: usize = 8;
        let mut ends = [0, self.counts.len()];
        for side in [1, 0, 1, 0] {
            let moved = (0..=self.counts.len())
                .step_by(STRIDE)
                .map(|bin| if side == 0 { [bin, ends[1]] } else { [ends[0], bin] });
            let errors = moved.filter(|[first, end]| first < end).map(|ends| (self.error(ends), ends));
            ends = errors.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(ends, |(_, ends)| ends);
        }
        ends
    }

    fn error(&self, [first, end]: [usize; 2]) -> f64 {
        let (low, high) = (self.at(first as f64).min(0.0), self.at(end as f64).max(0.0));
        let rounding = ((high - low) / 255.0).powi(2) / 12.0;
        let error = |(bin, &count): (usize, &u64)| {
            let value = self.at(bin as f64 + 0.5);
            // The bin of 0 is mostly the zeros of a ReLU, which are exact.
            let has_zero = (self.at(bin as f64)..=self.at(bin as f64 + 1.0)).contains(&0.0);
            if has_zero { 0.0 } else { count as f64 * (rounding + (value - value.clamp(low, high)).powi(2)) }
        };
        self.counts.iter().enumerate().map(error).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_outlier_is_cut_off() {
        // Ten million values that are even over 0..2, and one at 20.
        let mut counts = vec![0; 2000];
        counts[..200].fill(50_000);
        counts[1999] = 1;
        let histogram = &Histogram { low: 0.0, high: 20.0, counts };
        assert_eq!(Ranges::MinMax.pick(histogram), (0.0, 20.0));
        assert_eq!(Ranges::Percentile(99.99).pick(histogram), (0.0, 2.0));
        assert_eq!(Ranges::Percentile(100.0).pick(histogram), (0.0, 20.0));
        assert_eq!(Ranges::LeastSquares.pick(histogram), (0.0, 2.0));
    }
}
