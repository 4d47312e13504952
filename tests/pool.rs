//! Max and average pooling.

use fastrand::Rng;
use tensor8::{
    DType::{F16, F32, I8, U8},
    Device, Pool, Pool1d, Pool2d, Quant, Result, Tensor,
};

use crate::{
    reference::{
        Window, array,
        pool::{Contents, windows},
    },
    support::{
        Host, HostQuant, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, seeds,
        specialized_on_every_path, tensor,
    },
};

type Method<const N: usize> = fn(&Tensor, &Pool<N>) -> Result<Tensor>;

fn check<const N: usize>(device: &Device, seed: u64, [max_pool, avg_pool]: [Method<N>; 2]) {
    let rng = &mut Rng::with_seed(seed);
    let (window, sizes) = loop {
        let (window, sizes) = Window::random(rng, N);
        if (0..N).all(|axis| window.before[axis].max(window.after[axis]) < window.span(axis)) {
            break (window, sizes);
        }
    };
    let dtype = [I8, U8, F32, F16][rng.usize(..4)];
    let shape = [&[rng.usize(1..3), rng.usize(1..20)][..], &sizes].concat();
    let x = Host::random(rng, dtype, &shape).quantized(rng, None);
    let (is_max, ceil_mode, count_padding) = (rng.bool(), rng.bool(), rng.bool());
    let output = (!x.is_float() && rng.bool()).then(|| HostQuant::random(rng, U8, None, 1, 0.01));

    let pool =
        Pool::new(array(&window.kernel)).stride(array(&window.stride)).dilation(array(&window.dilation));
    let pool = pool
        .padding_sides(array(&window.before), array(&window.after))
        .ceil_mode(ceil_mode)
        .count_padding(count_padding);
    let pool = output.iter().fold(pool, |pool, output| pool.output(output.constants()));
    let y = (if is_max { max_pool } else { avg_pool })(&x.upload(device), &pool).unwrap();

    let (x_quant, y_quant) = (x.quant_or_identity(), output.unwrap_or(x.quant_or_identity()));
    // A dilated window may miss the input altogether.
    let least = if x.is_float() {
        f64::NEG_INFINITY
    } else {
        x_quant.saturate(-1e9, 0) - f64::from(x_quant.zero_points[0])
    };
    let result = |Contents { values, padding }: Contents| {
        let (total, count) = match is_max {
            true => (values.iter().copied().fold(least, f64::max), 1),
            false => (values.iter().sum(), (values.len() + if count_padding { padding } else { 0 }).max(1)),
        };
        if x.is_float() {
            return total / count as f64;
        }
        let steps = total as f32 * (x_quant.scales[0] / y_quant.scales[0] / count as f32);
        y_quant.saturate(steps.round_ties_even().into(), y_quant.zero_points[0])
    };
    let (shape, contents) = windows(&x.centered(), &x.shape, &window, ceil_mode);
    let tolerance = if is_max || !x.is_float() {
        0.0
    } else if dtype == F16 {
        2e-3
    } else {
        1e-6
    };
    assert_eq!((y.shape(), y.dtype()), (&shape[..], y_quant.dtype), "seed {seed}");
    let expected: Vec<f64> = contents.into_iter().map(result).collect();
    assert_close(&Host::read(&y), &expected, |_| tolerance, format_args!("seed {seed}: {x:?} {window:?}"));
}

fn check_seed(device: &Device, seed: u64) {
    match seed % 4 {
        0 => check(device, seed, [Tensor::max_pool1d, Tensor::avg_pool1d]),
        1 => check(device, seed, [Tensor::max_pool3d, Tensor::avg_pool3d]),
        _ => check(device, seed, [Tensor::max_pool2d, Tensor::avg_pool2d]),
    }
}

#[test]
fn random_windows() {
    on_both_wgsl_paths(|device| seeds(120).for_each(|seed| check_seed(device, seed)));
    specialized_on_every_path(|device| seeds(4).for_each(|seed| check_seed(device, seed)));
}

#[test]
fn nan_wins_and_padding_never_does() {
    on_both_wgsl_paths(|device| {
        let x = tensor(device, &[-5.0, f32::NAN, 2.0, -7.0], [1, 1, 4]);
        let y = x.max_pool1d(&Pool1d::new(2).stride(1).padding(1)).unwrap();
        assert_same(&Host::read(&y), &[-5.0, f64::NAN, f64::NAN, 2.0, -7.0], "max");
    });
}

#[test]
fn floats_and_per_channel_scales_pool_into_bytes() {
    let x = tensor(device(), &[1i8, 3, 1, 3], [1, 2, 2])
        .with_quant(Quant::per_axis(I8, 1, &[1.0, 4.0], &[0, 1]))
        .unwrap();
    assert_eq!(
        x.avg_pool1d(&Pool1d::new(2).output(Quant::u8(0.5, 10))).unwrap().to_vec::<u8>().unwrap(),
        [14, 18]
    );
}

#[test]
fn the_largest_window_is_summed_whole() {
    on_both_wgsl_paths(|device| {
        let x = tensor(device, &[[2u8; 1 << 14], [6; 1 << 14]].concat(), [1, 1, 128, 256]);
        assert_eq!(x.avg_pool2d(&Pool2d::new([128, 256])).unwrap().to_vec::<u8>().unwrap(), [4]);
    });
}

#[test]
fn bad_arguments() {
    let x = tensor(device(), &vec![0i8; 200 * 200], [1, 1, 200, 200]);
    assert_error(x.max_pool2d(&Pool2d::new(0)), "max_pool2d", &["kernel size is 0"]);
    assert_error(x.max_pool2d(&Pool2d::new(2).stride(0)), "max_pool2d", &["stride is 0"]);
    assert_error(x.avg_pool2d(&Pool2d::new([201, 1]).stride(1)), "avg_pool2d", &["spans 201", "has 200"]);
    assert_error(x.avg_pool2d(&Pool2d::new(2).padding(2)), "avg_pool2d", &["padding 2"]);
    assert_error(x.avg_pool2d(&Pool2d::new(200)), "avg_pool2d", &["[200, 200]", "32768"]);
    assert_error(x.max_pool1d(&Pool1d::new(2)), "max_pool1d", &["[1, 1, 200, 200]", "3 axes"]);
    assert_error(tensor(device(), &[0i32], [1; 4]).max_pool2d(&Pool2d::new(1)), "max_pool2d", &["not i32"]);
}
