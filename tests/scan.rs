//! Running sums, scatters, and tensors made from a shape.

use tensor8::{DType, Tensor};

use crate::support::{self, assert_error, tensor};

#[test]
fn zeros_and_arange() {
    let device = support::device();
    for dtype in [DType::F32, DType::F16, DType::I8, DType::U8, DType::I32, DType::Bool] {
        let zeros = Tensor::zeros(device, dtype, [3, 5]).unwrap();
        assert_eq!(
            (zeros.dtype(), zeros.dequantize().unwrap().to_vec::<f32>().unwrap()),
            (dtype, vec![0.0; 15])
        );
    }
    for count in [0, 4096, 4097] {
        assert_eq!(
            Tensor::arange(device, count as usize).unwrap().to_vec::<i32>().unwrap(),
            Vec::from_iter(0..count)
        );
    }
    assert_error(Tensor::arange(device, usize::MAX), "arange", &["limit"]);
}

#[test]
fn cumsum_along_each_axis() {
    let device = support::device();
    let x = tensor(device, &[200u8, 100, 1, 2, 3, 4], [2, 3]);
    assert_eq!(x.cumsum(1).unwrap().to_vec::<i32>().unwrap(), [200, 300, 301, 2, 5, 9]);
    assert_eq!(
        x.mul(0.5).unwrap().cumsum(0).unwrap().to_vec::<f32>().unwrap(),
        [100.0, 50.0, 0.5, 101.0, 51.5, 2.5]
    );
    let long = Tensor::arange(device, 1025).unwrap().cumsum(0).unwrap();
    assert_eq!(long.to_vec::<i32>().unwrap(), Vec::from_iter((0..1025).map(|n| n * (n + 1) / 2)));
    assert_error(x.cumsum(2), "cumsum", &["axis 2"]);
}

#[test]
fn scatter_lets_the_last_update_win_and_drops_those_beyond_the_axis() {
    let device = support::device();
    let (x, indices) = (tensor(device, &[0i8; 6], [2, 3]), tensor(device, &[2, 3, -1, -4, 0], [5]));
    let updates = tensor(device, &[1i8, 2, 3, 4, 5, 6, 7, 8, 9, 10], [2, 5]);
    assert_eq!(x.scatter(1, &indices, &updates).unwrap().to_vec::<i8>().unwrap(), [5, 0, 3, 10, 0, 8]);
    assert_error(x.scatter(0, &indices, &updates), "scatter", &["i8 [5, 3]"]);
    assert_error(x.scatter(1, &updates, &updates), "scatter", &["plain i32"]);
}

#[test]
fn gather_slice_and_concat_can_keep_scales() {
    let device = support::device();
    let floats = Tensor::arange(device, 24).unwrap().pow(2.0).unwrap().reshape([4, 6]).unwrap();
    let reals = |x: tensor8::Result<Tensor>| x.unwrap().dequantize().unwrap().to_vec::<f32>().unwrap();
    let same = |kept: tensor8::Result<Tensor>, plain: tensor8::Result<Tensor>| {
        assert!(kept.as_ref().unwrap().quant().is_some());
        assert_eq!(reals(kept), reals(plain));
    };
    let (by_row, blocked) = (floats.quantize_per_channel().unwrap(), floats.quantize_blocks(1, 4).unwrap());
    let (whole, indices) =
        (floats.quantize(tensor8::Quant::i8(5.0, -3)).unwrap(), tensor(device, &[3, 0, -1], [3]));
    for x in [&by_row, &blocked, &whole] {
        let plain = x.dequantize().unwrap();
        same(x.gather_quantized(0, &indices), plain.gather(0, &indices));
        assert_eq!(reals(x.gather(0, &indices)), reals(plain.gather(0, &indices)));
        same(x.slice_quantized(0, 1..3), plain.slice(0, 1..3));
        same(x.slice_quantized(1, 4..), plain.slice(1, 4..));
        same(Tensor::concat_quantized([x, x], 0), Tensor::concat([&plain, &plain], 0));
    }
    same(Tensor::concat_quantized([&whole, &by_row], 0), Tensor::concat([&whole, &by_row], 0));
    assert_error(blocked.gather_quantized(1, &indices), "gather_quantized", &["blocks"]);
    assert_error(blocked.slice_quantized(1, 2..), "slice_quantized", &["position 2", "block of 4"]);
    assert_error(
        Tensor::concat_quantized([&blocked; 2], 1),
        "concat_quantized",
        &["part 0", "within a block"],
    );
    assert_error(Tensor::concat_quantized([&by_row; 2], 1), "concat_quantized", &["axis 0"]);
    assert_error(floats.slice_quantized(0, ..), "slice_quantized", &["no quantization"]);
}
