//! Small convolutions of the kinds that have broken other GPU libraries, with their known answers.

use tensor8::{
    Conv2d, ConvAlgorithm, DType, Device, Element, Quant, Tensor,
    internals::{LayerPlan, TestHooks as _},
};

use crate::support::{Host, full, on_every_path, open_all, tensor};

/// One pixel with these channels.
fn pixel<T: Element>(device: &Device, channels: &[T]) -> Tensor {
    tensor(device, channels, [1, channels.len(), 1, 1])
}

/// 1x1 filters of `inputs` weights each.
fn filters<T: Element>(device: &Device, weights: &[T], inputs: usize) -> Tensor {
    tensor(device, weights, [weights.len() / inputs, inputs, 1, 1])
}

fn to_i8() -> Conv2d {
    Conv2d::new().output(Quant::i8(1.0, 0))
}

fn to_i32() -> Conv2d {
    Conv2d::new().output_dtype(DType::I32)
}

/// The default kernel and the direct one give `expected`; in a full run, every kernel does.
#[track_caller]
fn assert_conv(x: &Tensor, weights: &Tensor, conv: Conv2d, expected: &[i32]) {
    let mut plans = LayerPlan::all(x, weights, &conv, false).unwrap();
    if !full() {
        plans.drain(..plans.len() - 1);
    }
    for conv in plans.iter().map(|plan| plan.force(conv.clone())).chain([conv.clone()]) {
        let y = x.conv2d(weights, &conv).unwrap();
        let found: Vec<i32> = Host::read(&y).into_iter().map(|value| value as i32).collect();
        assert_eq!(found, expected, "{}", y.kernel().unwrap());
    }
}

fn check_padding_is_the_zero_point(device: &Device) {
    let x = tensor(device, &[11i8, 12, 13, 14], [1, 1, 2, 2]).with_quant(Quant::i8(1.0, 10)).unwrap();
    assert_conv(&x, &tensor(device, &[1i8; 9], [1, 1, 3, 3]), to_i8().padding(1), &[10; 4]);
}

#[test]
fn padding_is_the_zero_point() {
    on_every_path(check_padding_is_the_zero_point);
}

#[test]
fn groups() {
    on_every_path(|device| {
        let weights = filters(device, &[1i8, 0, 0, 1, 1, 1].repeat(2), 2);
        assert_conv(&pixel(device, &[1i8, 2, 3, 4]), &weights, to_i8().groups(2), &[1, 2, 3, 3, 4, 7]);
    });
}

#[test]
fn depthwise_multiplier() {
    on_every_path(|device| {
        assert_conv(
            &pixel(device, &[2i8, 3]),
            &filters(device, &[1i8, 2, 3, 4], 1),
            to_i8().groups(2),
            &[2, 4, 9, 12],
        );
    });
}

#[test]
fn no_saturation_midway() {
    on_every_path(|device| {
        let conv = Conv2d::new().output(Quant::i8(500.0, 0));
        assert_conv(&pixel(device, &[250u8, 250]), &filters(device, &[120i8, 120], 2), conv, &[120]);
    });
}

#[test]
fn output_clamp() {
    on_every_path(|device| {
        let x = tensor(device, &[100i8, -100], [1, 1, 1, 2]);
        assert_conv(&x, &filters(device, &[2i8], 1), Conv2d::new().output(Quant::i8(1.0, 5)), &[127, -128]);
    });
}

#[test]
fn ties_go_to_even_before_the_zero_point() {
    on_every_path(|device| {
        let x = tensor(device, &[1i8, 3, 5, -1, -3], [1, 1, 1, 5]);
        assert_conv(
            &x,
            &filters(device, &[1i8], 1),
            Conv2d::new().output(Quant::i8(2.0, 1)),
            &[1, 3, 3, 1, -1],
        );
    });
}

fn check_weight_zero_points(device: &Device) {
    let x = pixel(device, &[200u8, 10]).with_quant(Quant::u8(1.0, 128)).unwrap();
    let quant = Quant::per_axis(DType::U8, 0, &[1.0, 1.0], &[128, 100]);
    let weights = filters(device, &[130u8, 120, 255, 0], 2).with_quant(quant).unwrap();
    assert_conv(&x, &weights, Conv2d::new().output(Quant::u8(256.0, 100)), &[104, 190]);
}

#[test]
fn weight_zero_points() {
    on_every_path(check_weight_zero_points);
}

#[test]
fn mixed_signs() {
    on_every_path(|device| {
        let x = pixel(device, &[200u8, 10]).with_quant(Quant::u8(1.0, 128)).unwrap();
        assert_conv(&x, &filters(device, &[-3i8, 4], 2), to_i32(), &[-688]);
    });
}

#[test]
fn extreme_bias_saturates() {
    on_every_path(|device| {
        let (x, weights) = (pixel(device, &[100i8]), filters(device, &[100i8, -100, -100], 1));
        let bias = tensor(device, &[i32::MAX, i32::MIN, i32::MAX], [3]);
        assert_conv(
            &x,
            &weights,
            Conv2d::new().bias(&bias).output(Quant::i8(33_554_432.0, 0)),
            &[64, -64, 64],
        );
        assert_conv(&x, &weights, to_i32().bias(&bias), &[i32::MAX, i32::MIN, i32::MAX - 10_000]);
    });
}

/// The test devices fill every buffer with junk first.
#[test]
fn nothing_is_read_past_the_last_tile() {
    on_every_path(|device| {
        for channels in 1..=127 {
            let ones = vec![1i8; channels];
            assert_conv(
                &pixel(device, &ones),
                &filters(device, &ones, channels),
                to_i8(),
                &[channels as i32],
            );
        }
    });
}

#[test]
fn long_sums_are_not_cut_short() {
    on_every_path(|device| {
        let ones = vec![1i8; 1_300_000];
        let weights = filters(device, &ones, ones.len());
        assert_conv(&pixel(device, &ones), &weights, to_i32(), &[1_300_000]);
        // The sum of the weights, which a zero point calls for, is as long.
        assert_conv(
            &pixel(device, &ones).with_quant(Quant::i8(1.0, -2)).unwrap(),
            &weights,
            to_i32(),
            &[3_900_000],
        );
        let floats = vec![1.0f32; 300_000];
        assert_conv(
            &pixel(device, &floats),
            &filters(device, &floats, floats.len()),
            Conv2d::new(),
            &[300_000],
        );
    });
}

/// The columns of this convolution would take 144 MiB, which is more than lavapipe binds.
#[test]
fn columns_larger_than_a_binding() {
    on_every_path(|device| {
        let x = tensor(device, &vec![1i8; 64 * 512 * 512], [1, 64, 512, 512]);
        let weights = tensor(device, &[1i8; 64 * 9], [1, 64, 3, 3]);
        // Gathering 151 million bytes is slow on a CPU, and the same code on every path.
        let explicit = (full() || device == crate::support::device()).then_some(ConvAlgorithm::Im2col);
        for algorithm in explicit.into_iter().chain([ConvAlgorithm::Auto]) {
            let y = x.conv2d(&weights, &to_i32().padding(1).algorithm(algorithm)).unwrap();
            let taps = |at: usize| if at == 0 || at == 511 { 2 } else { 3 };
            let expected = (0..512 * 512).map(|at| 64 * taps(at / 512) * taps(at % 512));
            assert_eq!(
                y.to_vec::<i32>()
                    .unwrap()
                    .into_iter()
                    .zip(expected)
                    .position(|(found, expected)| found != expected),
                None,
                "{algorithm:?}"
            );
        }
    });
}

#[test]
fn parameters_beyond_the_push_constant_limit() {
    for limit in [0, 16] {
        for device in open_all(|builder| builder.limit_push_constants(limit)) {
            check_padding_is_the_zero_point(&device);
            check_weight_zero_points(&device);
        }
    }
}

/// What is remembered with the weights must not outlive the options that it was made for.
#[test]
fn one_weight_tensor_serves_many_layers() {
    on_every_path(|device| {
        let weights = filters(device, &[1i8, 2, 3, 4], 2);
        let x = pixel(device, &[10i8, 20]);
        for turn in 0..40 {
            let shifted = x.with_quant(Quant::i8(1.0, turn as i8 % 5)).unwrap();
            let y = shifted.conv2d(&weights, &to_i32().bias(&tensor(device, &[turn, 0], [2]))).unwrap();
            assert_eq!(y.to_vec::<i32>().unwrap(), [50 - 3 * (turn % 5) + turn, 110 - 7 * (turn % 5)]);
        }
        assert_conv(&pixel(device, &[1i8, 1, 2, 2]), &weights, to_i32().groups(2), &[3, 14]);
        assert_eq!(x.conv_transpose2d(&weights, &to_i32()).unwrap().to_vec::<i32>().unwrap(), [70, 100]);
        assert_conv(&pixel(device, &[1i8]), &weights.reshape([4, 1, 1, 1]).unwrap(), to_i32(), &[1, 2, 3, 4]);
    });
}

#[test]
fn dynamic_quantization_never_leaves_the_device() {
    on_every_path(|device| {
        let x = pixel(device, &[-55.0f32, 200.0]).quantize_dynamic(DType::U8).unwrap();
        let weights = filters(device, &[127.0f32, 1.0, -2.0, 254.0], 2).quantize_per_channel().unwrap();
        assert_conv(&x, &weights, Conv2d::new(), &[-55 * 127 + 200, 110 + 200 * 254]);
    });
}

#[test]
fn an_empty_batch_gives_an_empty_result() {
    on_every_path(|device| {
        let y =
            tensor::<i8>(device, &[], [0, 2, 5, 5]).conv2d(&filters(device, &[1i8; 6], 2), &to_i8()).unwrap();
        assert_eq!((y.shape(), y.to_vec::<i8>().unwrap()), (&[0, 3, 5, 5][..], vec![]));
    });
}
