//! Convolutions that make no sense are refused, by name and with the numbers.

use tensor8::{Conv, Conv2d, DType, Device, Linear, Quant, Tensor};

use crate::support::{Host, assert_error, device};

fn zeros(dtype: DType, shape: &[usize]) -> Tensor {
    Host::new(dtype, shape, vec![0.0; shape.iter().product()]).upload(device())
}

fn bytes(shape: &[usize]) -> Tensor {
    zeros(DType::I8, shape)
}

#[test]
fn bad_shapes() {
    type Shape = &'static [usize];
    let cases: [(Shape, Shape, usize, &[&str]); 9] = [
        (&[1, 3, 8, 8], &[8, 4, 3, 3], 1, &["3 channels", "expect 4"]),
        (&[3, 8, 8], &[8, 3, 3, 3], 1, &["[3, 8, 8]", "4 axes"]),
        (&[1, 3, 8, 8], &[8, 3, 3], 1, &["[8, 3, 3]", "4 axes"]),
        (&[1, 3, 2, 8], &[8, 3, 3, 3], 1, &["spans 3", "axis 2", "has 2"]),
        (&[1, 3, 8, 0], &[8, 3, 1, 1], 1, &["size 0", "axis 3"]),
        (&[1, 3, 8, 8], &[8, 3, 0, 3], 1, &["kernel size is 0"]),
        (&[1, 3, 8, 8], &[0, 3, 3, 3], 1, &["[0, 3, 3, 3]", "empty"]),
        (&[1, 6, 8, 8], &[8, 2, 3, 3], 3, &["3 groups", "8 channels"]),
        (&[1, 3, 8, 8], &[8, 3, 3, 3], 0, &["groups is 0"]),
    ];
    for (x, weights, groups, words) in cases {
        assert_error(bytes(x).conv2d(&bytes(weights), &Conv2d::new().groups(groups)), "conv2d", words);
    }
}

#[test]
fn bad_options() {
    let (x, weights, new) = (bytes(&[1, 3, 8, 8]), bytes(&[8, 3, 3, 3]), Conv2d::new);
    let per_axis = Quant::per_axis(DType::I8, 1, &[1.0; 8], &[0; 8]);
    let scaled_bias = zeros(DType::I32, &[8]).with_quant(Quant::i32(0.5, 0)).unwrap();
    let cases: [(Conv<2>, &[&str]); 18] = [
        (new().stride([1, 0]), &["stride is 0", "axis 3"]),
        (new().dilation(0), &["dilation is 0", "axis 2"]),
        (new().dilation(usize::MAX), &["dilation 18446744073709551615"]),
        (new().padding(usize::MAX), &["padding 18446744073709551615"]),
        (new().padding(1 << 20), &["2097158", "exceeds"]),
        (new().output_padding(1), &["output padding 1", "transposed"]),
        (new().bias(&zeros(DType::F32, &[3])), &["[3]", "8 channels"]),
        (new().bias(&bytes(&[8])), &["bias", "i8"]),
        (new().bias(&scaled_bias), &["bias has scales"]),
        (new().clamp(6.0, 0.0), &["6 and 0"]),
        (new().clamp(f32::NAN, 0.0), &["NaN"]),
        (new().output(Quant::i8(0.0, 0)), &["scale 0 "]),
        (new().output(Quant::u8(f32::NAN, 0)), &["scale NaN"]),
        (new().output(Quant::i8(-1.0, 0)), &["scale -1"]),
        (new().output(Quant::i8(f32::INFINITY, 0)), &["scale inf"]),
        (new().output(Quant::i32(1.0, 0)), &["not i32"]),
        (new().output(per_axis), &["one scale, not 8"]),
        (new().output_dtype(DType::U8), &["u8 needs a scale"]),
    ];
    for (conv, words) in cases {
        assert_error(x.conv2d(&weights, &conv), "conv2d", words);
    }
}

#[test]
fn bad_types() {
    let (x, weights, conv) = (bytes(&[1, 3, 8, 8]), bytes(&[8, 3, 3, 3]), Conv2d::new());
    let floats = zeros(DType::F32, &[1, 3, 8, 8]);
    let along_inputs = |x: &Tensor| x.with_quant(Quant::per_axis(DType::I8, 1, &[1.0; 3], &[0; 3])).unwrap();
    assert_error(zeros(DType::I32, &[1, 3, 8, 8]).conv2d(&weights, &conv), "conv2d", &["input", "not i32"]);
    assert_error(along_inputs(&x).conv2d(&weights, &conv), "conv2d", &["3 scales"]);
    assert_error(x.conv2d(&along_inputs(&weights), &conv), "conv2d", &["axis 1", "axis 0"]);
    assert_error(floats.conv2d(&weights, &conv.clone().output_dtype(DType::I32)), "conv2d", &["f32 and i8"]);
    assert_error(floats.conv2d(&weights, &conv.bias(&zeros(DType::I32, &[8]))), "conv2d", &["i32 bias"]);
}

#[test]
fn bad_transposed_geometry() {
    let run = |conv: Conv2d| bytes(&[1, 3, 2, 2]).conv_transpose2d(&bytes(&[3, 4, 2, 2]), &conv);
    assert_error(run(Conv2d::new().padding(2)), "conv_transpose2d", &["2 + 2", "3 outputs"]);
    assert_error(
        run(Conv2d::new().stride(2).output_padding(2)),
        "conv_transpose2d",
        &["padding 2", "stride 2"],
    );
    assert_error(run(Conv2d::new().stride(1 << 31)), "conv_transpose2d", &["stride 2147483648"]);
}

#[test]
fn bad_linear_shapes() {
    let run = |x: &[usize], weights: &[usize]| bytes(x).linear(&bytes(weights), &Linear::new());
    assert_error(run(&[2, 5], &[3, 4]), "linear", &["5 features", "expect 4"]);
    assert_error(run(&[], &[3, 4]), "linear", &["[] and [3, 4]"]);
    assert_error(run(&[2, 4], &[4]), "linear", &["[2, 4] and [4]"]);
}

#[test]
fn tensors_of_two_devices() {
    let other = Device::new().unwrap();
    let foreign = |dtype, shape: &[usize]| Host::new(dtype, shape, vec![1.0]).upload(&other);
    let (x, weights) = (bytes(&[1; 4]), bytes(&[1; 4]));
    let quant = Quant::from_tensors(&foreign(DType::F32, &[]), &foreign(DType::I8, &[]));
    let taken = foreign(DType::I8, &[]).with_quant(Quant::i8(1.0, 0)).unwrap().quant().unwrap();

    assert_error(
        x.conv2d(&foreign(DType::I8, &[1; 4]), &Conv2d::new()),
        "conv2d",
        &["weights", "two devices"],
    );
    assert_error(
        x.conv2d(&weights, &Conv2d::new().bias(&foreign(DType::F32, &[1]))),
        "conv2d",
        &["bias", "two devices"],
    );
    assert_error(x.conv2d(&weights, &Conv2d::new().output(quant)), "conv2d", &["scale", "two devices"]);
    assert_error(x.quantize(taken), "quantize", &["quantization", "two devices"]);
    assert_error(x.add(&foreign(DType::I8, &[1; 4])), "add", &["two devices"]);
}
