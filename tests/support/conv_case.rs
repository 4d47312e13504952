//! One convolution with random data, and its comparison with the reference.

use fastrand::Rng;
use tensor8::{Conv, ConvAlgorithm, DType, Device, Quant, Result, Tensor, internals::LayerPlan};

use super::{Host, HostQuant, assert_close};
use crate::reference::{Window, array, conv::Geometry};

impl Geometry {
    /// One image through a kernel that keeps its size.
    pub fn same(sizes: &[usize], kernel: &[usize], [groups, group_in, group_out]: [usize; 3]) -> Self {
        Self {
            batch: 1,
            groups,
            group_in,
            group_out,
            sizes: sizes.to_vec(),
            window: Window::same(kernel),
            transposed: None,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let rank = [1, 2, 2, 2, 3][rng.usize(..5)];
        let (mut window, sizes) = Window::random(rng, rank);
        if rng.usize(..8) == 0 {
            window = Window::same(&vec![1; rank]);
        }
        let [groups, group_in, group_out] = match rng.usize(..6) {
            0 => [1, rng.usize(1..=4), rng.usize(1..40)],
            1 => [rng.usize(2..24), 1, rng.usize(1..=3)],
            2 => [rng.usize(2..20), rng.usize(1..7), rng.usize(1..7)],
            3 => [rng.usize(2..6), 4 * rng.usize(1..6), 4 * rng.usize(1..4)],
            _ => [1, rng.usize(5..50), rng.usize(1..50)],
        };
        let mut geometry =
            Self { batch: rng.usize(1..=3), groups, group_in, group_out, sizes, window, transposed: None };
        if rng.usize(..4) == 0 {
            geometry.transposed =
                Some(geometry.window.stride.iter().map(|&stride| rng.usize(..stride)).collect());
        }
        let outputs: usize = geometry.output_shape().iter().product();
        if outputs == 0 || outputs > 40_000 { Self::random(rng) } else { geometry }
    }
}

/// The types of the input, the weights and the result.
pub type Types = [DType; 3];

#[derive(Debug)]
pub struct ConvCase {
    #[expect(dead_code, reason = "failures print it")]
    seed: u64,
    geometry: Geometry,
    x: Host,
    weights: Host,
    bias: Option<Host>,
    clamp: Option<(f32, f32)>,
    result: DType,
    output: Option<HostQuant>,
    /// Whether scales and zero points are given as tensors.
    on_gpu: bool,
}

/// Which kernels to run a case on.
pub enum Kernels<'a> {
    Default,
    Im2col,
    Forced(&'a dyn Fn(Vec<LayerPlan>) -> Vec<LayerPlan>),
}

impl ConvCase {
    /// `asymmetric` says whether the weights have zero points.
    pub fn new(seed: u64, geometry: Geometry, [x, weights, result]: Types, asymmetric: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let x = Host::random(rng, x, &geometry.input_shape()).quantized(rng, None);
        let axis = rng.bool().then_some(usize::from(geometry.transposed.is_some()));
        let mut weights = Host::random(rng, weights, &geometry.weight_shape()).quantized(rng, axis);
        if let Some(quant) = weights.quant.as_mut().filter(|_| !asymmetric) {
            quant.zero_points.fill(if quant.dtype == DType::U8 { 128 } else { 0 });
        }
        let integer = !x.is_float() && !weights.is_float();
        let bias =
            [None, Some(DType::F32), Some(if integer { DType::I32 } else { DType::F16 })][rng.usize(..3)];
        let bias = bias.map(|dtype| Host::random(rng, dtype, &[geometry.groups * geometry.group_out]));
        let clamp = [None, Some((0.0, f32::INFINITY)), Some((-3.3, 6.0))][rng.usize(..3)];
        let clamp = clamp.map(
            |(low, high)| if result == DType::I32 { (low * 9999.9, high * 9999.9) } else { (low, high) },
        );

        // A scale that leaves most results unsaturated.
        let depth = geometry.group_in * geometry.window.kernel.iter().product::<usize>();
        let scale = 0.03 * (depth as f32).sqrt();
        let output =
            matches!(result, DType::I8 | DType::U8).then(|| HostQuant::random(rng, result, None, 1, scale));
        Self { seed, geometry, x, weights, bias, clamp, result, output, on_gpu: asymmetric && rng.bool() }
    }

    /// The same layer on this input.
    pub fn on(mut self, x: &Host) -> Self {
        let ratio = x.quant_or_identity().scales[0] / self.x.quant_or_identity().scales[0];
        self.output.iter_mut().for_each(|output| output.scales[0] *= ratio / 2.0);
        Self { x: x.clone(), ..self }
    }

    pub fn result(&self) -> Host {
        Host {
            quant: self.output.clone(),
            ..Host::new(self.result, &self.geometry.output_shape(), self.expected().0)
        }
    }

    pub fn apply_2d(&self, x: &Tensor) -> Result<Tensor> {
        let method =
            if self.geometry.transposed.is_some() { Tensor::conv_transpose2d } else { Tensor::conv2d };
        method(x, &self.upload(x.device(), &self.weights), &self.options(x.device()))
    }

    fn quant(&self, device: &Device, quant: &HostQuant) -> Quant {
        if self.on_gpu { quant.tensors(device) } else { quant.constants() }
    }

    fn upload(&self, device: &Device, host: &Host) -> Tensor {
        match &host.quant {
            Some(own) => host.upload(device).with_quant(self.quant(device, own)).unwrap(),
            None => host.upload(device),
        }
    }

    fn options<const N: usize>(&self, device: &Device) -> Conv<N> {
        let Geometry { window, groups, transposed, .. } = &self.geometry;
        let mut conv = Conv::<N>::new()
            .stride(array(&window.stride))
            .dilation(array(&window.dilation))
            .padding_sides(array(&window.before), array(&window.after))
            .output_padding(transposed.as_deref().map_or([0; N], array))
            .groups(*groups);
        if let Some(bias) = &self.bias {
            conv = conv.bias(&bias.upload(device));
        }
        if let Some((low, high)) = self.clamp {
            conv = conv.clamp(low, high);
        }
        match &self.output {
            Some(output) => conv.output(self.quant(device, output)),
            None => conv.output_dtype(self.result),
        }
    }

    /// Runs the case, compares it with the reference, and returns the names of the kernels that ran.
    pub fn check(&self, device: &Device, kernels: &Kernels<'_>) -> Vec<String> {
        match self.geometry.sizes.len() {
            1 => self.check_rank(device, kernels, [Tensor::conv1d, Tensor::conv_transpose1d]),
            2 => self.check_rank(device, kernels, [Tensor::conv2d, Tensor::conv_transpose2d]),
            _ => self.check_rank(device, kernels, [Tensor::conv3d, Tensor::conv_transpose3d]),
        }
    }

    fn check_rank<const N: usize>(
        &self,
        device: &Device,
        kernels: &Kernels<'_>,
        methods: [Method<N>; 2],
    ) -> Vec<String> {
        let ([x, weights], conv) =
            ([&self.x, &self.weights].map(|host| self.upload(device, host)), self.options(device));
        let transposed = &self.geometry.transposed;
        let convs = match kernels {
            Kernels::Default => vec![conv],
            Kernels::Im2col => vec![conv.algorithm(ConvAlgorithm::Im2col)],
            Kernels::Forced(choose) => {
                let plans = choose(LayerPlan::all(&x, &weights, &conv, transposed.is_some()).unwrap());
                plans.into_iter().map(|plan| plan.force(conv.clone())).collect()
            }
        };
        let (expected, tolerances) = self.expected();
        let run = |conv: &Conv<N>| {
            let y = methods[usize::from(transposed.is_some())](&x, &weights, conv)
                .unwrap_or_else(|error| panic!("{error}: {self:?}"));
            assert_eq!((y.shape(), y.dtype()), (&self.geometry.output_shape()[..], self.result), "{self:?}");
            let kernel = y.kernel().unwrap().to_owned();
            assert_close(
                &Host::read(&y),
                &expected,
                |index| tolerances[index],
                format_args!("{kernel}: {self:?}"),
            );
            kernel
        };
        convs.iter().map(run).collect()
    }

    /// Each output, and how far off it may be. Integer results from integer operands must be exact.
    fn expected(&self) -> (Vec<f64>, Vec<f64>) {
        let integer = !self.x.is_float() && !self.weights.is_float();
        let sums = match integer {
            true => self.geometry.sums(&self.x.centered(), &self.weights.centered()),
            false => self.geometry.sums(&self.x.reals(), &self.weights.reals()),
        };
        let shape = self.geometry.output_shape();
        let (pixels, (low, high)) =
            (shape[2..].iter().product::<usize>(), self.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)));
        let (x_quant, w_quant) = (self.x.quant_or_identity(), self.weights.quant_or_identity());

        let output = |(index, (sum, magnitude)): (usize, (f64, f64))| {
            let channel = index / pixels % shape[1];
            let unit = if integer {
                x_quant.scales[0] * w_quant.scales[channel % w_quant.scales.len()]
            } else {
                1.0
            };
            let bias = self.bias.as_ref().map_or(0.0, |bias| bias.values[channel]);
            let (whole_bias, real_bias) = match &self.bias {
                Some(host) if !host.is_float() => (bias, 0.0),
                _ if integer && !matches!(self.result, DType::F32 | DType::F16) => {
                    (f64::from((bias as f32 / unit).round_ties_even()), 0.0)
                }
                _ => (0.0, bias),
            };
            let sum = (sum + whole_bias).clamp(i32::MIN.into(), i32::MAX.into());
            let real = (sum * f64::from(unit) + real_bias).clamp(low.into(), high.into());
            // Float sums: a few roundings, each relative to the magnitudes that were added.
            let slack = 2e-6 * ((magnitude + whole_bias.abs()) * f64::from(unit) + real_bias.abs());
            match (&self.output, self.result) {
                (Some(output), _) => {
                    let (scale, zero) = output.at(&[]);
                    let encode = |steps: f32| output.saturate(f64::from(steps.round_ties_even()), zero);
                    match integer {
                        true => (
                            encode(sum as f32 * (unit / scale))
                                .clamp(encode(low / scale), encode(high / scale)),
                            0.0,
                        ),
                        false => (encode(real as f32 / scale), 1.0),
                    }
                }
                (None, DType::I32) => (sum.clamp(low.ceil().into(), high.floor().into()), 0.0),
                (None, DType::F16) => (real, slack + 1e-3 * real.abs() + 1e-4),
                (None, _) => (real, slack),
            }
        };
        sums.into_iter().enumerate().map(output).unzip()
    }
}

type Method<const N: usize> = fn(&Tensor, &Tensor, &Conv<N>) -> Result<Tensor>;
