//! Convolution by its definition. The transposed one scatters, where the kernels gather.

use super::{Window, index_of, positions};

#[derive(Clone, Debug)]
pub struct Geometry {
    pub batch: usize,
    pub groups: usize,
    pub group_in: usize,
    pub group_out: usize,
    pub sizes: Vec<usize>,
    pub window: Window,
    /// The output padding of a transposed convolution.
    pub transposed: Option<Vec<usize>>,
}

impl Geometry {
    pub fn input_shape(&self) -> Vec<usize> {
        [&[self.batch, self.groups * self.group_in][..], &self.sizes].concat()
    }

    pub fn weight_shape(&self) -> Vec<usize> {
        let channels = match self.transposed {
            Some(_) => [self.groups * self.group_in, self.group_out],
            None => [self.groups * self.group_out, self.group_in],
        };
        [&channels[..], &self.window.kernel].concat()
    }

    pub fn output_shape(&self) -> Vec<usize> {
        let window = &self.window;
        let sizes = match &self.transposed {
            None => window.count(&self.sizes),
            Some(extra) => (0..self.sizes.len())
                .map(|axis| {
                    let full = (self.sizes[axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis];
                    full.saturating_sub(window.before[axis] + window.after[axis])
                })
                .collect(),
        };
        [&[self.batch, self.groups * self.group_out][..], &sizes].concat()
    }

    /// For each output, the sum of its products and the sum of their magnitudes.
    pub fn sums(&self, x: &[f64], weights: &[f64]) -> Vec<(f64, f64)> {
        let output = self.output_shape();
        let (in_pixels, out_pixels): (usize, usize) =
            (self.sizes.iter().product(), output[2..].iter().product());
        let taps: usize = self.window.kernel.iter().product();

        // Which input pixel meets which output pixel through which tap.
        let (from, to) = if self.transposed.is_some() {
            (&self.sizes[..], &output[2..])
        } else {
            (&output[2..], &self.sizes[..])
        };
        let mut links = Vec::new();
        for (near, place) in positions(from).enumerate() {
            for (tap, offset) in positions(&self.window.kernel).enumerate() {
                if let Some(far) = index_of(self.window.target(&place, &offset), to) {
                    links.push(if self.transposed.is_some() { (near, far, tap) } else { (far, near, tap) });
                }
            }
        }

        let mut sums = vec![(0.0, 0.0); output.iter().product()];
        for at in positions(&[self.batch, self.groups, self.group_out, self.group_in]) {
            let [image, group, out, input] = at[..] else { unreachable!() };
            let filter = match self.transposed {
                Some(_) => (group * self.group_in + input) * self.group_out + out,
                None => (group * self.group_out + out) * self.group_in + input,
            };
            let x = &x[((image * self.groups + group) * self.group_in + input) * in_pixels..];
            let sums = &mut sums[((image * self.groups + group) * self.group_out + out) * out_pixels..];
            for &(source, target, tap) in &links {
                let product = x[source] * weights[filter * taps + tap];
                sums[target].0 += product;
                sums[target].1 += product.abs();
            }
        }
        sums
    }
}
