//! Plain CPU versions of the operations, in `f64`. They share no code with the crate.

pub mod add;
pub mod attention;
pub mod conv;
pub mod patches;
pub mod pool;
pub mod reduce;

/// Every position in a shape, in row-major order.
pub fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let shape = shape.to_vec();
    let first = (!shape.contains(&0)).then(|| vec![0; shape.len()]);
    std::iter::successors(first, move |previous| {
        let axis = (0..shape.len()).rfind(|&axis| previous[axis] + 1 < shape[axis])?;
        let mut next = previous.clone();
        next[axis] += 1;
        next[axis + 1..].fill(0);
        Some(next)
    })
}

/// The row-major index of a position, if it lies within the shape.
pub fn index_of(position: impl IntoIterator<Item = isize>, shape: &[usize]) -> Option<usize> {
    position.into_iter().zip(shape).try_fold(0, |index, (at, &size)| {
        (0..size as isize).contains(&at).then(|| index * size + at as usize)
    })
}

/// A sliding window: one value for each spatial axis.
#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl Window {
    /// Stride 1, and padding that keeps the size.
    pub fn same(kernel: &[usize]) -> Self {
        let ones = vec![1; kernel.len()];
        let (before, after) = kernel.iter().map(|size| (size / 2, (size - 1) / 2)).unzip();
        Self { kernel: kernel.to_vec(), stride: ones.clone(), dilation: ones, before, after }
    }

    /// A random window, and the spatial sizes of an input that it fits.
    pub fn random(rng: &mut fastrand::Rng, rank: usize) -> (Self, Vec<usize>) {
        let mut each =
            |low: usize, high: usize| -> Vec<usize> { (0..rank).map(|_| rng.usize(low..=high)).collect() };
        let largest = [7, 5, 3][rank - 1];
        let window = Self {
            kernel: each(1, largest),
            stride: each(1, 3),
            dilation: each(1, 2),
            before: each(0, 3),
            after: each(0, 3),
        };
        let extra = each(0, [40, 8, 2][rank - 1]);
        let size = |axis: usize| {
            window.span(axis).saturating_sub(window.before[axis] + window.after[axis]).max(1) + extra[axis]
        };
        let sizes = (0..rank).map(size).collect();
        (window, sizes)
    }

    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// How many whole windows fit along each axis of an input.
    pub fn count(&self, sizes: &[usize]) -> Vec<usize> {
        let fits = |axis: usize, start: usize| {
            start + self.span(axis) <= self.before[axis] + sizes[axis] + self.after[axis]
        };
        (0..sizes.len())
            .map(|axis| (0..).step_by(self.stride[axis]).take_while(|&start| fits(axis, start)).count())
            .collect()
    }

    /// Where a tap of the window at `place` falls.
    pub fn target(&self, place: &[usize], tap: &[usize]) -> Vec<isize> {
        let reach =
            |axis: usize| (place[axis] * self.stride[axis] + tap[axis] * self.dilation[axis]) as isize;
        (0..place.len()).map(|axis| reach(axis) - self.before[axis] as isize).collect()
    }
}

/// A vector as the array that an option takes.
pub fn array<const N: usize>(values: &[usize]) -> [usize; N] {
    values.try_into().unwrap()
}

/// The values of a tensor, repeated to fill a larger shape.
pub fn broadcast(values: &[f64], from: &[usize], to: &[usize]) -> Vec<f64> {
    let source = |at: Vec<usize>| {
        index_of(at[to.len() - from.len()..].iter().zip(from).map(|(at, size)| (at % size) as isize), from)
    };
    positions(to).map(|at| values[source(at).unwrap()]).collect()
}

/// By Simpson's rule on its definition.
pub fn erf(x: f64) -> f64 {
    let step = x.clamp(-7.0, 7.0) / 1000.0;
    let weight = |index: i32| if index % 1000 == 0 { 1.0 } else { f64::from(2 + 2 * (index % 2)) };
    let sum: f64 = (0..=1000).map(|index| weight(index) * (-(f64::from(index) * step).powi(2)).exp()).sum();
    if x.abs() >= 7.0 { x.signum() } else { sum * step / 3.0 * std::f64::consts::FRAC_2_SQRT_PI }
}
