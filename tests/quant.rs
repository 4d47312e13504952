//! Quantization, casts, calibration, and the layouts that they pass through.

use fastrand::Rng;
use tensor8::{
    Calibrator, Conv2d,
    DType::{self, F16, F32, I8, I32, U8},
    Device, Quant, Tensor, f16, internals,
};

use crate::{
    reference::positions,
    support::{
        Host, HostQuant, assert_close, assert_error, assert_same, device, full, on_both_wgsl_paths,
        on_every_path, seeds, tensor,
    },
};

fn quantized(host: &Host, quant: &HostQuant) -> Vec<f64> {
    let encode = |(at, &value): (Vec<usize>, &f64)| {
        let (scale, zero_point) = quant.at(&at);
        let steps = (value as f32 / scale).round_ties_even();
        let steps =
            if steps.is_nan() { 0.0 } else { f64::from(steps).clamp(i32::MIN.into(), i32::MAX.into()) };
        quant.saturate(steps, zero_point)
    };
    positions(&host.shape).zip(&host.values).map(encode).collect()
}

/// A positive float with random bits: subnormals and the extremes are as likely as any other exponent.
fn any_scale(rng: &mut Rng) -> f32 {
    f32::from_bits(rng.u32(1..0x7f80_0000))
}

#[test]
fn ties_go_to_even_before_the_zero_point() {
    on_every_path(|device| {
        let x = tensor(device, &[-2.5f32, -0.5, 0.5, 1.5, 2.5, 4.5], [6]);
        assert_eq!(x.quantize(Quant::i8(1.0, 1)).unwrap().to_vec::<i8>().unwrap(), [-1, 1, 1, 3, 3, 5]);
    });
}

#[test]
fn dequantize_a_partial_word_and_a_bias() {
    on_every_path(|device| {
        let reals =
            |x: Tensor, quant| x.with_quant(quant).unwrap().dequantize().unwrap().to_vec::<f32>().unwrap();
        let x = tensor(device, &[0u8, 50, 100, 150, 200, 250, 1, 2, 3], [9]);
        assert_eq!(reals(x, Quant::u8(0.5, 100)), [-50.0, -25.0, 0.0, 25.0, 50.0, 75.0, -49.5, -49.0, -48.5]);
        assert_eq!(reals(tensor(device, &[-6, 10], [2]), Quant::i32(0.25, 0)), [-1.5, 2.5]);
        assert_eq!(reals(tensor(device, &[i32::MIN], [1]), Quant::i32(1.0, i32::MAX)), [-4_294_967_296.0]);
    });
}

/// Values within a few units in the last place of every tie, which an approximate division gets wrong.
#[test]
fn the_quotient_is_ieee() {
    on_every_path(|device| {
        let rng = &mut Rng::with_seed(0);
        let scales: Vec<f32> =
            (0..200).map(|row| if row % 2 == 0 { any_scale(rng) } else { rng.f32() + 0.001 }).collect();
        let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 0.0, -0.0, 1e-45];
        let mut values = Vec::new();
        for scale in &scales {
            let ties = (-130..130).map(|step| ((step as f32 + 0.5) * scale).to_bits());
            let near = ties
                .flat_map(|bits| (-2..=2).map(move |ulps| f32::from_bits(bits.saturating_add_signed(ulps))));
            values.extend(near.chain(specials).map(f64::from));
        }
        let x = Host::new(F32, &[scales.len(), values.len() / scales.len()], values);
        for dtype in [I8, I32] {
            let quant = HostQuant {
                dtype,
                axis: Some(0),
                scales: scales.clone(),
                zero_points: vec![1; scales.len()],
            };
            assert_same(
                &Host::read(&x.upload(device).quantize(quant.constants()).unwrap()),
                &quantized(&x, &quant),
                dtype,
            );
        }
    });
}

/// A convolution of ones shows the product of two scales that were combined on the device.
#[test]
fn scales_multiply_as_on_the_host() {
    on_both_wgsl_paths(|device| {
        let rng = &mut Rng::with_seed(0);
        for x_scale in [1.0, 0.1, 3e-30, 7e25, 1e-42] {
            let scales: Vec<f32> = std::iter::repeat_with(|| any_scale(rng))
                .filter(|scale| (scale * x_scale).is_normal())
                .take(500)
                .collect();
            let x = tensor(device, &[1i8], [1; 4]).with_quant(Quant::i8(x_scale, 0)).unwrap();
            let weights = tensor(device, &[1i8; 500], [500, 1, 1, 1])
                .with_quant(Quant::per_axis(I8, 0, &scales, &[0; 500]))
                .unwrap();
            let expected: Vec<f32> = scales.iter().map(|scale| scale * x_scale).collect();
            assert_eq!(x.conv2d(&weights, &Conv2d::new()).unwrap().to_vec::<f32>().unwrap(), expected);
        }
    });
}

#[test]
fn any_axis_layout_and_type() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(60) {
            let rng = &mut Rng::with_seed(seed);
            let shape: Vec<usize> =
                (0..rng.usize(..=5)).map(|axis| rng.usize(1..if axis == 1 { 24 } else { 6 })).collect();
            let (float, dtype) = ([F32, F16][rng.usize(..2)], [I8, U8, I32][rng.usize(..3)]);
            let axis = Some(rng.usize(..=shape.len())).filter(|&axis| axis < shape.len());
            let quant = HostQuant::random(rng, dtype, axis, axis.map_or(1, |axis| shape[axis]), 0.01);
            let x = Host::random(rng, float, &shape);

            let given = if rng.bool() { quant.constants() } else { quant.tensors(device) };
            let q = x.upload_either(device, rng).quantize(given).unwrap();
            let expected =
                Host { quant: Some(quant.clone()), ..Host::new(dtype, &shape, quantized(&x, &quant)) };
            assert_same(&Host::read(&q), &expected.values, format_args!("seed {seed}: {expected:?}"));
            let reals: Vec<f64> = expected.reals().into_iter().map(|real| f64::from(real as f32)).collect();
            assert_same(
                &Host::read(&q.dequantize().unwrap()),
                &reals,
                format_args!("seed {seed}: {expected:?}"),
            );
            assert_close(&Host::read(&q.cast(F16).unwrap()), &reals, |index| 1e-3 * reals[index].abs(), seed);

            let kept = q.quant().unwrap();
            assert_eq!(
                (kept.scales().unwrap(), kept.zero_points().unwrap()),
                (quant.scales, quant.zero_points)
            );
            assert_eq!((kept.dtype(), kept.axis()), (dtype, axis.map(|axis| axis as isize)));
        }
    });
}

#[test]
fn casts_follow_rust() {
    on_both_wgsl_paths(|device| {
        let floats = [
            -3e9,
            -300.5,
            -128.9,
            -1.5,
            -0.5,
            0.0,
            0.9,
            127.5,
            200.0,
            255.9,
            256.0,
            3e9,
            f32::INFINITY,
            f32::NAN,
        ];
        let x = tensor(device, &floats, [floats.len()]);
        assert_eq!(x.cast(I8).unwrap().to_vec::<i8>().unwrap(), floats.map(|value| value as i8));
        assert_eq!(x.cast(U8).unwrap().to_vec::<u8>().unwrap(), floats.map(|value| value as u8));
        assert_eq!(x.cast(I32).unwrap().to_vec::<i32>().unwrap(), floats.map(|value| value as i32));

        let whole = [i32::MIN, -129, -1, 0, 127, 128, 255, 256, i32::MAX];
        let x = tensor(device, &whole, [whole.len()]);
        assert_eq!(x.cast(F32).unwrap().to_vec::<f32>().unwrap(), whole.map(|value| value as f32));
        let unsigned = x.cast(U8).unwrap();
        assert_eq!(unsigned.to_vec::<u8>().unwrap(), whole.map(|value| value as u8));
        assert_eq!(unsigned.cast(I8).unwrap().to_vec::<i8>().unwrap(), whole.map(|value| value as i8));
        let halves = unsigned.cast(F16).unwrap();
        assert_eq!(halves.to_vec::<f16>().unwrap(), whole.map(|value| f16::from(value as u8)));
        assert_eq!(halves.cast(I32).unwrap().to_vec::<i32>().unwrap(), whole.map(|value| value & 255));
    });
}

/// Vulkan lets a driver take either neighbour. Every other backend must round as IEEE 754 does.
#[test]
fn casts_to_f16_round_to_the_nearest_even() {
    // Every finite f16, and the floats just below, at and just above the tie with its successor.
    let around = |bits: u16| {
        let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32().min(65_536.0));
        let tie = low.midpoint(high);
        [low, tie.next_down(), tie, tie.next_up()]
    };
    let positive = (0..f16::INFINITY.to_bits()).flat_map(around).chain([1e-30, 1e30, f32::INFINITY]);
    let floats = Vec::from_iter(positive.flat_map(|value| [value, -value]).chain([f32::NAN]));
    on_both_wgsl_paths(|device| {
        let adapter = Device::adapters().into_iter().find(|adapter| adapter.name == device.adapter_name());
        let slack = u16::from(adapter.unwrap().backend.eq_ignore_ascii_case("vulkan"));
        let halves = tensor(device, &floats, [floats.len()]).cast(F16).unwrap().to_vec::<f16>().unwrap();
        for (&value, found) in floats.iter().zip(halves) {
            let expected = f16::from_f32(value);
            let close = found.to_bits().abs_diff(expected.to_bits()) <= slack;
            // Vulkan may also flush a subnormal.
            let flushed = slack == 1 && value.abs() < f16::MIN_POSITIVE.to_f32() && found == f16::ZERO;
            assert!(
                if value.is_nan() { found.is_nan() } else { close || flushed },
                "{value:e} gives {found:e}"
            );
        }
    });
}

#[test]
fn weights_are_scaled_by_their_largest_magnitude() {
    on_both_wgsl_paths(|device| {
        let mut x = Host::random(&mut Rng::with_seed(0), F32, &[5, 3, 7]);
        x.values[..21].fill(0.0);
        let largest =
            |filter: &[f64]| filter.iter().fold(0.0f32, |largest, value| largest.max(value.abs() as f32));
        let scales = x
            .values
            .chunks(21)
            .map(|filter| Some(largest(filter) / 127.0).filter(|&scale| scale > 0.0).unwrap_or(1.0));
        let expected =
            HostQuant { dtype: I8, axis: Some(0), scales: scales.collect(), zero_points: vec![0; 5] };

        let q = x.upload(device).quantize_per_channel().unwrap();
        assert_eq!(q.quant().unwrap().scales().unwrap(), expected.scales);
        assert_same(&Host::read(&q), &quantized(&x, &expected), "values");
        assert_eq!(
            x.upload(device).quantize_per_axis(-2).unwrap().quant().unwrap().scales().unwrap().len(),
            3
        );
    });
}

#[test]
fn dynamic_quantization_and_calibration_agree_with_the_host() {
    on_both_wgsl_paths(|device| {
        let cases: [(&[f32], f32, i32); 4] = [
            (&[0.0, 2.0, -3.0, -2.5, 1.34, 0.5], 5.0 / 255.0, 153),
            (&[-1.0, -2.1, -4.0], 4.0 / 255.0, 255),
            (&[1.0, 2.1, 4.0], 4.0 / 255.0, 0),
            (&[0.0, 0.0], 1.0, 0),
        ];
        for (values, scale, zero_point) in cases {
            let mut calibrator = Calibrator::new();
            values
                .chunks(2)
                .for_each(|part| calibrator.observe(&tensor(device, part, [part.len()])).unwrap());
            for (dtype, zero_point) in [(U8, zero_point), (I8, zero_point - 128)] {
                let dynamic =
                    tensor(device, values, [values.len()]).quantize_dynamic(dtype).unwrap().quant().unwrap();
                for quant in [dynamic, calibrator.quant(dtype).unwrap()] {
                    assert_eq!(
                        (quant.scales().unwrap(), quant.zero_points().unwrap()),
                        (vec![scale], vec![zero_point])
                    );
                }
            }
        }
    });
}

#[test]
fn a_fitted_range_covers_any_shape_and_layout() {
    let shapes: [&[usize]; 5] = [&[2, 0], &[1, 70_001], &[67, 1, 3], &[3, 8, 5, 7], &[2, 5, 33, 4]];
    on_both_wgsl_paths(|device| {
        for (seed, shape) in (0..).zip(shapes) {
            for dtype in [F32, F16] {
                let x = Host::random(&mut Rng::with_seed(seed), dtype, shape);
                let values = || x.values.iter().map(|&value| value as f32);
                let whole = Quant::from_range(U8, values().fold(0.0, f32::min), values().fold(0.0, f32::max));
                let mut reaches = vec![0.0f32; shape[1]];
                for (at, value) in positions(shape).zip(values()) {
                    reaches[at[1]] = reaches[at[1]].max(value.abs());
                }
                let table = |quant: &Quant| (quant.scales().unwrap(), quant.zero_points().unwrap());
                for x in [x.upload(device), x.upload_channels_last(device)] {
                    let dynamic = x.quantize_dynamic(U8).unwrap().quant().unwrap();
                    assert_eq!(table(&dynamic), table(whole.as_ref().unwrap()), "{x:?}");
                    assert_eq!(
                        x.quantize_per_axis(1).unwrap().quant().unwrap().scales().unwrap(),
                        Vec::from_iter(reaches.iter().map(|reach| reach / 127.0)),
                        "{x:?}"
                    );
                }
            }
        }
    });
}

#[test]
fn a_range_that_is_not_finite_shows_in_its_own_scale() {
    on_both_wgsl_paths(|device| {
        let rows = [f32::NAN, 1.0, -f32::NAN, 1.0, f32::NEG_INFINITY, 1.0, -0.0, 0.0, -127.0, 1.0];
        let quant = tensor(device, &rows, [5, 2]).quantize_per_channel().unwrap().quant().unwrap();
        let scales = Vec::from_iter(quant.scales().unwrap().into_iter().map(f64::from));
        assert_same(&scales, &[f64::NAN, f64::NAN, f64::INFINITY, 1.0, 1.0], "scales");
    });
}

/// More than 65,535 workgroups, where the device can bind that much.
#[test]
fn the_largest_grid_reaches_the_last_element() {
    let test = |device: &Device| {
        let count = 67_108_865.min(internals::binding_bytes(device) as usize / 2);
        let q = tensor(device, &vec![f16::ONE; count], [count]).quantize(Quant::i8(1.0, 0)).unwrap();
        assert_eq!(q.to_vec::<i8>().unwrap().iter().position(|&value| value != 1), None);
    };
    if full() { on_every_path(test) } else { test(device()) }
}

#[test]
fn reshape_keeps_scales_on_their_axis() {
    let quant = Quant::per_axis(I8, 1, &[1.0, 2.0], &[0, 0]);
    let q = tensor(device(), &[1i8; 8], [1, 2, 2, 2]).with_quant(quant).unwrap();
    let reals = q.reshape([2, 4]).unwrap().dequantize().unwrap();
    assert_eq!(reals.to_vec::<f32>().unwrap(), [[1.0; 4], [2.0; 4]].concat());
    assert_error(q.reshape([8]), "reshape", &["axis 1", "[8]"]);
    assert_error(q.reshape([3, 3]), "reshape", &["8 values", "9"]);
}

#[test]
fn bad_quantizations() {
    let x = tensor(device(), &[0.0f32; 6], [2, 3]);
    let (one, two) = (tensor(device(), &[1.0f32], []), tensor(device(), &[0i8; 2], [2]));
    let cases: [(Quant, &[&str]); 10] = [
        (Quant::i8(0.0, 0), &["scale 0 "]),
        (Quant::per_axis(I8, 0, &[1.0, f32::NAN], &[0, 0]), &["NaN at index 1"]),
        (Quant::per_axis(U8, 0, &[1.0, 1.0], &[0, -1]), &["zero point -1", "u8"]),
        (Quant::per_axis(I8, 1, &[1.0, 1.0], &[0, 0]), &["2 scales", "3 positions"]),
        (Quant::per_axis(I8, 2, &[1.0], &[0]), &["axis 2", "[2, 3]"]),
        (Quant::per_axis(I8, 0, &[1.0, 1.0], &[0]), &["2 scales", "1 zero points"]),
        (Quant::per_axis(F32, 0, &[1.0, 1.0], &[0, 0]), &["not f32"]),
        (Quant::from_tensors(&one, &one), &["not f32"]),
        (Quant::from_tensors(&one, &two), &["1 scales", "2 zero points"]),
        (Quant::from_tensors(&x, &tensor(device(), &[0i8], [])), &["6 scales need an axis"]),
    ];
    for (quant, words) in cases {
        assert_error(x.quantize(quant), "quantize", words);
    }
    assert_error(two.with_quant(Quant::u8(1.0, 0)), "with_quant", &["i8", "u8"]);
    assert_error(one.quantize_per_channel(), "quantize_per_channel", &["axis 0"]);
    assert_error(x.quantize_dynamic(DType::I32), "quantize_dynamic", &["not i32"]);
    assert_error(Quant::from_range(I8, 2.0, 1.0), "Quant::from_range", &["2 to 1"]);

    let mut calibrator = Calibrator::new();
    assert_error(calibrator.quant(I8), "Calibrator::quant", &["no tensor"]);
    calibrator.observe(&tensor(device(), &[f32::NAN], [1])).unwrap();
    calibrator.observe(&x).unwrap();
    assert_error(calibrator.quant(I8), "Calibrator::quant", &["NaN"]);
}
