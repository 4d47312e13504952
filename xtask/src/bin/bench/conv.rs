//! Q8 convolutions as inside a network: random bytes in and out, with a bias and non-zero zero points.

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use tensor8::{Conv2d, ConvAlgorithm, DType, Device, Quant, Tensor, internals::LayerPlan};

use crate::{
    Args,
    timing::{Report, Row},
};

const INPUT_ZERO: i8 = -14;
const OUTPUT_ZERO: i8 = 9;
/// Outputs that are compared with the CPU before a kernel is timed.
const CHECKED_OUTPUTS: usize = 500;

#[derive(serde::Deserialize)]
pub struct Case {
    name: String,
    cin: usize,
    h: usize,
    w: usize,
    cout: usize,
    k: usize,
    stride: usize,
    pad: usize,
    dilation: usize,
    groups: usize,
}

/// A case's tensors, on the host. The input's and the output's scales are 1.
struct Data {
    x: Vec<i8>,
    weights: Vec<i8>,
    bias: Vec<i32>,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
}

impl Case {
    pub fn run(&self, device: &Device, args: &Args, report: &mut Report) {
        for &batch in args.batches.iter().filter(|_| args.selects(&self.name)) {
            report.attempt(&self.name, |report| self.time(device, batch as usize, args, report));
        }
    }

    fn time(&self, device: &Device, batch: usize, args: &Args, report: &mut Report) -> Result<()> {
        let group_in = self.cin.checked_div(self.groups).context("groups is 0")?;
        let (x_shape, w_shape) = ([batch, self.cin, self.h, self.w], [self.cout, group_in, self.k, self.k]);
        let data = Data::random(x_shape, w_shape, args.weight_zero_points)?;
        let x = Tensor::from_slice(device, &data.x, x_shape)?.with_quant(Quant::i8(1.0, INPUT_ZERO))?;
        let weights = Tensor::from_slice(device, &data.weights, w_shape)?;
        let weights = weights.with_quant(Quant::per_axis(DType::I8, 0, &data.scales, &data.zero_points))?;
        let conv =
            Conv2d::new().stride(self.stride).padding(self.pad).dilation(self.dilation).groups(self.groups);
        let conv = conv
            .bias(&Tensor::from_slice(device, &data.bias, [self.cout])?)
            .output(Quant::i8(1.0, OUTPUT_ZERO));

        let mut choices = Vec::new();
        if let Some(part) = &args.kernels {
            let plans = args.forced(LayerPlan::all(&x, &weights, &conv, false)?, part);
            choices.extend(plans.map(|plan| (Some(plan.to_string()), plan.force(conv.clone()))));
        } else if args.im2col {
            choices.push((Some("im2col".to_owned()), conv.algorithm(ConvAlgorithm::Im2col)));
        } else {
            choices.push((None, conv));
        }
        let sizes = crate::on_all_cores(&choices, |(_, conv)| {
            let y = x.conv2d(&weights, conv)?;
            self.check(&data, &y).with_context(|| y.kernel().unwrap_or_default().to_owned())?;
            Ok(y.shape().iter().product::<usize>())
        })?;
        for ((kernel, conv), outputs) in choices.into_iter().zip(sizes) {
            let operations = 2 * outputs * group_in * self.k * self.k;
            let row = Row {
                kernel,
                case: &self.name,
                batch,
                dtype: "int8",
                operations,
                bytes: data.x.len() + outputs,
            };
            report.time(device, &row, || x.conv2d(&weights, &conv))?;
        }
        Ok(())
    }

    /// A wrong kernel gets no time.
    fn check(&self, data: &Data, y: &Tensor) -> Result<()> {
        let (found, mut rng) = (y.to_vec::<i8>()?, Rng::with_seed(2));
        let (height, width, group_in) = (y.shape()[2], y.shape()[3], self.cin / self.groups);
        for index in (0..CHECKED_OUTPUTS).map(|_| rng.usize(..found.len())) {
            let (plane, row, column) = (index / (height * width), index / width % height, index % width);
            let (image, channel) = (plane / self.cout, plane % self.cout);
            let first_plane = image * self.cin + channel / (self.cout / self.groups) * group_in;
            let filter =
                data.weights.chunks(group_in * self.k * self.k).nth(channel).context("no such filter")?;
            let mut sum = data.bias[channel];
            for (tap, &weight) in filter.iter().enumerate() {
                let source = |output: usize, tap: usize| {
                    (output * self.stride + tap * self.dilation).wrapping_sub(self.pad)
                };
                let (row, column) = (source(row, tap / self.k % self.k), source(column, tap % self.k));
                if row < self.h && column < self.w {
                    let input =
                        data.x[((first_plane + tap / (self.k * self.k)) * self.h + row) * self.w + column];
                    sum += (i32::from(input) - i32::from(INPUT_ZERO))
                        * (i32::from(weight) - data.zero_points[channel]);
                }
            }
            let expected =
                ((sum as f32 * data.scales[channel]).round_ties_even() + f32::from(OUTPUT_ZERO)) as i8;
            ensure!(found[index] == expected, "output {index} is {}, expected {expected}", found[index]);
        }
        Ok(())
    }
}

impl Data {
    fn random(x_shape: [usize; 4], w_shape: [usize; 4], weight_zero_points: bool) -> Result<Self> {
        let mut rng = Rng::with_seed(1);
        let mut bytes = |shape: [usize; 4]| -> Result<Vec<i8>> {
            Ok((0..crate::elements(&shape)?).map(|_| rng.i8(..)).collect())
        };
        let (x, weights) = (bytes(x_shape)?, bytes(w_shape)?);
        // Scales that spread the sums over most of a byte.
        let spread = 170.0 * (w_shape[1..].iter().product::<usize>() as f32).sqrt();
        let channels = 0..w_shape[0];
        Ok(Self {
            x,
            weights,
            bias: channels.clone().map(|_| rng.i32(-5000..5000)).collect(),
            scales: channels.clone().map(|_| (1.0 + rng.f32()) / spread).collect(),
            zero_points: channels.map(|_| if weight_zero_points { rng.i32(-9..9) } else { 0 }).collect(),
        })
    }
}
