//! Times Burn's Vulkan (SPIR-V) backend, with autotune and without fusion.
//!
//! ```text
//! burn-peer-bench conv ../conv_cases.csv [CASE|all] [DTYPES] [LAYOUTS] [BATCHES]
//! burn-peer-bench rows ../row_cases.csv  [CASE|all]
//! ```
//!
//! The lists are comma-separated and default to `f16,f32,q8`, `nchw,nhwc` and `1,32`.
//!
//! * `nchw` is what a user gets by default. `nhwc` gives input and weights channels-last
//!   strides, the layout Burn's kernels work in.
//! * `nchw-split` and `nhwc-split` add the bias as a second operation. Passing it to `conv2d`
//!   raises the shared memory the cooperative-matrix kernel asks for, which can rule it out.
//! * `q8` quantizes input and weights to symmetric per-tensor int8. Burn dequantizes both on
//!   every call (to f16 here), runs its float convolution and returns floats.
//!
//! Standard output is `peer,case,batch,dtype,median_us`: wall time per operation, with many
//! queued before one sync, so it includes Burn's host-side cost. Inputs are not rotated, so small
//! ones stay in the GPU's cache. Standard error has the first call's time (compilation and
//! autotune), the spread, and the error against an f64 reference. A wrong result prints no row.
//! Run one case per process to keep first-call times independent of each other.
//!
//! `../results/h100_burn.csv` comes from an NVIDIA H100 80GB HBM3, driver 580.178.04. Missing rows hit a time
//! limit. Without `-split`, autotune had only the direct kernel for several cases at batch 32 in f16.

use std::{env, fs, process::ExitCode, time::Instant};

use burn::tensor::{
    DType, Device, DeviceConfig, DeviceKind, Distribution, FloatDType, Tensor,
    activation::softmax,
    module::conv2d,
    ops::ConvOptions,
    quantization::{QuantScheme, QuantStore, QuantValue},
};

const PEER: &str = "burn-0.22.1-vulkan";
const SAMPLES: usize = 9;
const SAMPLE_SECONDS: f64 = 0.02;
const CHECKED_VALUES: usize = 512;

struct Timing {
    first_call_ms: f64,
    /// Microseconds per operation, ascending.
    samples_us: Vec<f64>,
}

fn time<T>(device: &Device, op: impl Fn() -> T) -> Timing {
    let seconds_per_op = |count: usize| {
        device.sync().expect("sync");
        let start = Instant::now();
        for _ in 0..count {
            drop(op());
        }
        device.sync().expect("sync");
        start.elapsed().as_secs_f64() / count as f64
    };
    let first_call_ms = seconds_per_op(1) * 1e3;
    seconds_per_op(2);
    let count = ((SAMPLE_SECONDS / seconds_per_op(4)) as usize).clamp(4, 512);
    seconds_per_op(count);
    let mut samples_us: Vec<f64> = (0..SAMPLES).map(|_| seconds_per_op(count) * 1e6).collect();
    samples_us.sort_by(f64::total_cmp);
    Timing { first_call_ms, samples_us }
}

/// Prints one result and returns whether it was correct.
fn report(label: &str, timing: &Timing, error: f64, tolerance: f64) -> bool {
    let us = &timing.samples_us;
    let correct = error < tolerance;
    eprintln!(
        "{label}: first_call_ms={:.0} min_us={:.1} max_us={:.1} rel_error={error:.1e}{}",
        timing.first_call_ms,
        us[0],
        us[SAMPLES - 1],
        if correct { "" } else { " WRONG" },
    );
    if correct {
        println!("{label},{:.1}", us[SAMPLES / 2]);
    }
    correct
}

fn random<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Uniform(-1.0, 1.0), (device, DType::F32))
}

fn read<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as::<f32>().expect("read back")
}

/// `|got - want| / |want|` in the 2-norm, over up to `limit` values scattered through `got`.
fn relative_error(got: &[f32], limit: usize, want: impl Fn(usize) -> f64) -> f64 {
    let (mut difference, mut norm) = (0.0, 0.0);
    for step in 0..limit.min(got.len()) {
        let index = got.len() - 1 - step * 2_654_435_761 % got.len();
        let want = want(index);
        difference += (f64::from(got[index]) - want).powi(2);
        norm += want * want;
    }
    (difference / norm).sqrt()
}

fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("not a number: {text}"))
}

fn conv(device: &Device, case: &[&str], dtype: &str, layout: &str, batch: usize) -> bool {
    let fields: Vec<usize> = case[1..].iter().map(|field| number(field)).collect();
    let [cin, h, w, cout, k, stride, pad, dilation, groups] = fields[..] else {
        panic!("malformed convolution case: {case:?}");
    };
    let (float, tolerance) = match dtype {
        "f32" => (FloatDType::F32, 2e-3),
        "f16" | "q8" => (FloatDType::F16, 2e-2),
        _ => panic!("unknown dtype: {dtype}"),
    };
    // The default store packs four values along the last axis, which a 3x3 filter cannot fill.
    let scheme = QuantScheme::default().with_value(QuantValue::Q8S).with_store(QuantStore::Native);
    let encode = |tensor: Tensor<4>| match dtype {
        "q8" => tensor.quantize_dynamic(&scheme),
        _ => tensor.cast(float),
    };
    let split_bias = layout.ends_with("-split");
    let operand = |[n, c, h, w]: [usize; 4]| match layout.trim_end_matches("-split") {
        "nchw" => encode(random([n, c, h, w], device)),
        "nhwc" => encode(random([n, h, w, c], device)).permute([0, 3, 1, 2]),
        _ => panic!("unknown layout: {layout}"),
    };
    let group_in = cin / groups;
    let input = operand([batch, cin, h, w]);
    let weight = operand([cout, group_in, k, k]);
    let bias = random([cout], device).cast(float);
    let options = ConvOptions::new([stride; 2], [pad; 2], [dilation; 2], groups);
    let run = |bias| conv2d(input.clone(), weight.clone(), bias, options.clone());
    let op = || match split_bias {
        true => run(None) + bias.clone().reshape([1, cout, 1, 1]),
        false => run(Some(bias.clone())),
    };

    let timing = time(device, op);

    // Check the last image of the batch.
    let output = op();
    let [_, _, out_h, out_w] = output.dims();
    let got = read(output.narrow(0, batch - 1, 1));
    let image = read(input.dequantize().narrow(0, batch - 1, 1));
    let (weight, bias) = (read(weight.dequantize()), read(bias));
    let error = relative_error(&got, CHECKED_VALUES, |index| {
        let (oc, oy, ox) = (index / (out_h * out_w), index / out_w % out_h, index % out_w);
        let first_channel = oc / (cout / groups) * group_in;
        let mut sum = f64::from(bias[oc]);
        for tap in 0..group_in * k * k {
            let (c, ky, kx) = (first_channel + tap / (k * k), tap / k % k, tap % k);
            let y = (oy * stride + ky * dilation).wrapping_sub(pad);
            let x = (ox * stride + kx * dilation).wrapping_sub(pad);
            if y < h && x < w {
                sum += f64::from(image[(c * h + y) * w + x]) * f64::from(weight[oc * group_in * k * k + tap]);
            }
        }
        sum
    });
    report(&format!("{PEER}-{layout},{},{batch},{dtype}", case[0]), &timing, error, tolerance)
}

fn row<const D: usize>(device: &Device, case: &[&str], shape: [usize; D]) -> bool {
    let axis = number(case[3]);
    let is_softmax = match case[1] {
        "softmax" => true,
        "sum" => false,
        other => panic!("unknown operation: {other}"),
    };
    let input = random(shape, device);
    let op = || match (is_softmax, D) {
        (true, _) => softmax(input.clone(), axis),
        (false, 1) => input.clone().sum().unsqueeze(),
        (false, _) => input.clone().sum_dim(axis),
    };

    let timing = time(device, op);

    let got = read(op());
    let values = read(input);
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let lane = |outer: usize, offset: usize| {
        let lane = values[outer * len * inner + offset..].iter().step_by(inner).take(len);
        lane.map(|&value| f64::from(value))
    };
    let error = relative_error(&got, CHECKED_VALUES, |index| {
        if is_softmax {
            let total: f64 = lane(index / (len * inner), index % inner).map(f64::exp).sum();
            f64::from(values[index]).exp() / total
        } else {
            lane(index / inner, index % inner).sum()
        }
    });
    report(&format!("{PEER},{},1,f32", case[0]), &timing, error, 1e-3)
}

fn main() -> ExitCode {
    let args: Vec<String> = env::args().collect();
    let arg = |index: usize, default| args.get(index).map_or(default, String::as_str);
    let mode = arg(1, "");
    if args.len() < 3 || !matches!(mode, "conv" | "rows") {
        eprintln!("usage: burn-peer-bench conv|rows CASES.csv [CASE|all] [DTYPES] [LAYOUTS] [BATCHES]");
        return ExitCode::FAILURE;
    }
    let cases = fs::read_to_string(&args[2]).expect("read the cases file");
    let wanted = arg(3, "all");

    let start = Instant::now();
    let mut device = Device::vulkan(DeviceKind::DefaultDevice);
    // Every tensor here names its own type; this only sets what `q8` is dequantized to.
    device.configure(DeviceConfig::default().float_dtype(FloatDType::F16)).expect("configure");
    device.seed(1);
    device.sync().expect("sync");
    let name = device.identity().map(|identity| identity.name).unwrap_or_default();
    eprintln!("device: {name}, ready in {} ms", start.elapsed().as_millis());

    if wanted == "all" {
        println!("peer,case,batch,dtype,median_us");
    }
    let mut correct = true;
    for line in cases.lines().skip(1).filter(|line| !line.is_empty()) {
        let case: Vec<&str> = line.split(',').collect();
        if wanted != "all" && wanted != case[0] {
            continue;
        }
        if mode == "rows" {
            correct &= match case[2].split('x').map(number).collect::<Vec<_>>()[..] {
                [a] => row(&device, &case, [a]),
                [a, b] => row(&device, &case, [a, b]),
                [a, b, c] => row(&device, &case, [a, b, c]),
                _ => panic!("unsupported rank: {line}"),
            };
            continue;
        }
        for dtype in arg(4, "f16,f32,q8").split(',') {
            for layout in arg(5, "nchw,nhwc").split(',') {
                for batch in arg(6, "1,32").split(',').map(number) {
                    correct &= conv(&device, &case, dtype, layout, batch);
                }
            }
        }
    }
    if correct { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
