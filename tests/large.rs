//! Work that exceeds a binding or the budget of a submission. Most tests lower both, and compare with a device that
//! does the same in one piece.

use fastrand::Rng;
use tensor8::{
    Addition, Calibrator, Conv2d,
    DType::{self, F16, F32, I8, I32, U8},
    Device, ErrorKind, Interpolation, Linear, Norm, Padding, Patches2d, Pool2d, Program, Quant, Resize,
    Result, Tensor,
    internals::{self, TestHooks as _},
};

use crate::{
    reference::conv::Geometry,
    support::{
        CRAMPED_BYTES, Host, assert_close, assert_error, builder,
        conv_case::{ConvCase, Kernels},
        device, full, on_cramped_devices, seeds, tensor,
    },
};

/// Runs `function` on random inputs in one piece, in many, and in many within a program.
#[track_caller]
fn compare<const N: usize>(
    inputs: [(DType, &[usize]); N],
    tolerance: f64,
    function: impl Fn([Tensor; N]) -> Result<Tensor>,
) {
    let (rng, line) = (&mut Rng::with_seed(0), std::panic::Location::caller().line());
    let hosts = inputs.map(|(dtype, shape)| Host::random(rng, dtype, shape).quantized(rng, None));
    let upload = |device: &Device| hosts.each_ref().map(|host| host.upload(device));
    let whole = function(upload(device())).unwrap();
    let reals =
        |y: &Tensor| Host::read(&if y.quant().is_some() { y.dequantize().unwrap() } else { y.clone() });
    let expected = reals(&whole);
    let largest = hosts.iter().map(|host| host.values.len()).fold(expected.len(), usize::max);
    assert!(4 * largest as u64 > CRAMPED_BYTES, "line {line} fits a binding");

    on_cramped_devices(|device| {
        let inputs = upload(device);
        let planned =
            Program::trace(inputs.each_ref().map(Tensor::spec), &function).and_then(|all| all.run(&inputs));
        for y in [function(inputs), planned].map(|y| y.unwrap_or_else(|error| panic!("line {line}: {error}")))
        {
            assert_eq!((y.shape(), y.dtype()), (whole.shape(), whole.dtype()), "line {line}");
            let tolerance = |index: usize| tolerance * expected[index].abs().max(1.0);
            assert_close(&reals(&y), &expected, tolerance, format_args!("line {line}"));
        }
    });
}

#[test]
fn elementwise() {
    compare([(F32, &[3, 5001]), (F32, &[5001])], 0.0, |[a, b]| a.mul(&b)?.relu());
    compare([(F16, &[150, 1]), (F16, &[1, 151])], 0.0, |[a, b]| a.maximum(&b));
    compare([(U8, &[2, 20_001]), (I8, &[2, 20_001])], 0.0, |[a, b]| {
        a.add_with(&b, &Addition::new().output(Quant::u8(0.03, 100)))?.relu()
    });
    compare([(F32, &[7, 3001])], 0.0, |[x]| x.cast(F16)?.quantize_dynamic(U8));
    for axis in [0, 1] {
        compare([(F32, &[70, 301])], 0.0, |[x]| x.quantize_per_axis(axis));
        compare([(F32, &[70, 301])], 0.0, |[x]| x.quantize_blocks(axis, 16));
    }
    on_cramped_devices(|device| {
        let mut calibrator = Calibrator::new();
        calibrator
            .observe(&tensor(device, &Vec::from_iter((-5000..9000).map(|i| i as f32)), [14_000]))
            .unwrap();
        assert_eq!(calibrator.range().unwrap(), (-5000.0, 8999.0));
    });
}

#[test]
fn moving_elements() {
    for dtype in [I8, F16, F32] {
        compare([(dtype, &[2, 31, 29, 16])], 0.0, |[x]| x.permute([0, 3, 1, 2])?.relu());
        compare([(dtype, &[3, 9001])], 0.0, |[x]| x.slice_step(1, 7..8999, -2)?.transpose(0, 1));
        compare([(dtype, &[9001, 2]), (dtype, &[9001, 1])], 0.0, |[a, b]| Tensor::concat([&a, &b, &a], 1));
    }
    compare([(F32, &[70, 301])], 0.0, |[x]| x.quantize_per_axis(0)?.transpose(0, 1));
    compare([(F32, &[5, 1])], 0.0, |[x]| x.broadcast_to([3, 5, 999]));
    compare([(F32, &[300, 77])], 0.0, |[x]| x.gather(0, &tensor(x.device(), &[299, -1, 0, 7], [2, 2])));
    compare([(F32, &[30, 7])], 0.0, |[x]| x.gather(0, &tensor(x.device(), &Vec::from_iter(0..5000), [5000])));
    compare([(F32, &[90, 91])], 0.0, |[x]| x.pad([(2, 1), (0, 3)], Padding::Reflect));
    compare([(F32, &[1, 3, 50, 41])], 1e-6, |[x]| {
        x.resize([1, 3, 77, 90], &Resize::new(Interpolation::Linear))
    });
}

#[test]
fn reductions_and_norms() {
    for (dtype, shape) in [(F32, &[2, 9001][..]), (I8, &[3, 41, 200]), (F32, &[5000, 3])] {
        for axes in [&[0][..], &[1], &[0, 1]] {
            compare([(dtype, shape)], 1e-4, |[x]| x.sum(axes));
            compare([(dtype, shape)], 1e-5, |[x]| x.variance(axes, 1.0));
            compare([(dtype, shape)], 0.0, |[x]| x.argmin(axes));
        }
        for axis in [0, 1] {
            compare([(dtype, shape)], 1e-5, |[x]| x.log_softmax(axis));
        }
    }
    compare([(I32, &[9001])], 0.0, |[x]| x.without_quant()?.sum(..));
    compare([(F32, &[9001])], 1e-5, |[x]| x.softmax(0)?.mul(9001.0));
    compare([(F32, &[2, 90, 91]), (F32, &[90, 91]), (F16, &[90, 91])], 1e-5, |[x, weight, bias]| {
        x.layer_norm(&Norm::new().last_axes(2).weight(&weight).bias(&bias))
    });
}

#[test]
fn random_convolutions() {
    on_cramped_devices(|device| {
        for seed in seeds(40) {
            let geometry = Geometry::random(&mut Rng::with_seed(seed));
            let spans = (0..geometry.sizes.len()).map(|axis| geometry.window.span(axis));
            // A sum is never cut, so its operands must fit, padding included.
            if 16 * geometry.group_in * spans.product::<usize>() <= CRAMPED_BYTES as usize {
                let types = [[I8, I8, I8], [U8, I8, I32], [F32, F32, F32]][seed as usize % 3];
                ConvCase::new(seed, geometry, types, seed % 2 == 0).check(device, &Kernels::Default);
            }
        }
    });
}

#[test]
fn layers() {
    let to_bytes = || Linear::new().output(Quant::i8(0.1, 3));
    compare([(I8, &[3, 70]), (F32, &[501, 70]), (F32, &[501])], 0.0, |[x, weights, bias]| {
        x.linear(&weights.quantize_per_channel()?, &to_bytes().bias(&bias))
    });
    compare([(F32, &[3, 64]), (F32, &[201, 64])], 1e-5, |[x, weights]| {
        x.linear(&weights.quantize_blocks(1, 32)?, &Linear::new())
    });
    compare([(U8, &[2, 401, 30]), (I8, &[30, 9])], 0.0, |[a, b]| a.matmul_with(&b, &to_bytes()));
    compare([(I8, &[3, 2, 9, 70]), (F32, &[2, 70, 301])], 0.0, |[a, b]| {
        a.matmul_with(&b.quantize_per_axis(2)?, &to_bytes())
    });
    compare([(I8, &[1, 8, 60, 61]), (I8, &[8, 8, 3, 3])], 0.0, |[x, weights]| {
        let y = x.conv2d(&weights, &Conv2d::new().padding(1).output(Quant::i8(0.1, 0)))?;
        y.add_with(&x, &Addition::new().relu().output(Quant::u8(0.1, 0)))
    });
    compare([(F32, &[1, 1, 2, 2]), (F32, &[1, 1, 1, 1])], 0.0, |[x, w]| {
        x.conv2d(&w, &Conv2d::new().padding(70))
    });
    for count_padding in [false, true] {
        let pool = Pool2d::new(3).stride(2).padding(1).ceil_mode(true).count_padding(count_padding);
        compare([(U8, &[2, 5, 60, 62])], 0.0, |[x]| x.avg_pool2d(&pool));
    }
    for patches in [Patches2d::new(3), Patches2d::new(3).rows()] {
        compare([(I8, &[2, 6, 20, 21])], 0.0, |[x]| x.im2col(&patches)?.col2im([20, 21], &patches));
    }
}

#[test]
fn a_tiny_budget_takes_several_submissions_and_gives_the_same_bytes() {
    let run = |device: &Device| {
        let rng = &mut Rng::with_seed(1);
        let [x, weights] =
            [[1, 16, 24, 24], [16, 16, 3, 3]].map(|shape| Host::random(rng, I8, &shape).upload(device));
        let before = internals::submissions(device);
        let y = x.conv2d(&weights, &Conv2d::new().output(Quant::i8(999.0, 0))).unwrap();
        (Host::read(&y), internals::submissions(device) - before)
    };
    let [(whole, one), (cut, several)] =
        [builder(), builder().work_budget(200_000)].map(|builder| run(&builder.open().unwrap()));
    // 2.2 million operations.
    assert!(one <= 3 && several >= 11, "{one} and {several} submissions");
    assert_eq!(whole, cut);
}

/// With the device's own limit, where that is small enough to test.
#[test]
fn a_tensor_larger_than_a_real_binding() {
    let device = builder().open().unwrap();
    let rows = internals::binding_bytes(&device) as usize / 4096 + 3;
    if rows > 1 << 16 && !full() {
        return crate::support::skip("large", &device);
    }
    let numbers = Vec::from_iter((0..rows).map(|row| (row % 1000) as f32));
    let x = tensor(&device, &numbers, [rows, 1]).add(&tensor(&device, &[1.0f32; 1024], [1024])).unwrap();
    let expected = Vec::from_iter(numbers.iter().map(|number| 1024.0 * (number + 1.0)));
    assert!(x.sum(1).unwrap().to_vec::<f32>().unwrap() == expected);
    let ones = tensor(&device, &[1.0f32; 1024], [1024]);
    assert!(x.matmul(&ones).unwrap().to_vec::<f32>().unwrap() == expected);
    let last = x.softmax(1).unwrap().slice(0, -1..).unwrap().to_vec::<f32>().unwrap();
    assert!(last.iter().all(|share| (share * 1024.0 - 1.0).abs() < 1e-5), "{last:?}");
    assert_eq!(x.argmax(..).unwrap().to_vec::<i32>().unwrap(), [999 * 1024]);
}

#[test]
fn what_cannot_be_cut_names_the_limit() {
    on_cramped_devices(|device| {
        let row = tensor(device, &[1.0f32; 9000], [9000]);
        let product = row.matmul(&row);
        assert_eq!(product.as_ref().unwrap_err().kind(), ErrorKind::Limit);
        assert_error(product, "matmul", &["at once", &CRAMPED_BYTES.to_string()]);
    });
}

#[test]
fn a_product_that_is_split_by_columns_takes_an_addend_of_any_rank() {
    for addend in [&[300][..], &[1, 300], &[1, 1, 300], &[1, 1]] {
        let (rng, x) = (&mut Rng::with_seed(1), (I8, &[1, 64][..]));
        let [weights, constant] =
            [(I8, &[64, 300][..]), (F32, addend)].map(|(dtype, shape)| Host::random(rng, dtype, shape));
        compare([x, (I8, &[64, 300]), (F32, addend)], 0.0, |[x, w, addend]| x.matmul(&w)?.add(&addend));
        compare([x, (I8, &[64, 300])], 0.0, |[x, w]| x.matmul(&w)?.add(&constant.upload(x.device())));
        compare([x, (F32, &[5000])], 0.0, |[x, _]| {
            x.matmul(&weights.upload(x.device()))?.add(&constant.upload(x.device()))
        });
    }
}
