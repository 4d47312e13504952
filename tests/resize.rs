//! Resizing.

use fastrand::Rng;
use tensor8::{
    Alignment,
    DType::{F16, F32, I8},
    Interpolation::{Ceil, Cubic, Floor, Linear, Nearest, NearestTiesUp},
    Resize,
};

use crate::{
    reference::{index_of, positions},
    support::{Host, assert_close, assert_error, device, on_both_wgsl_paths, seeds, tensor},
};

/// Worked by hand from the definitions, on 0, 10, 20, 40.
#[test]
fn each_option_on_a_line() {
    let cases: [(Resize, &[f64]); 11] = [
        (Resize::new(Nearest), &[0.0, 20.0]),
        (Resize::new(NearestTiesUp), &[10.0, 40.0]),
        (Resize::new(Floor).alignment(Alignment::Asymmetric), &[0.0, 0.0, 10.0, 20.0, 20.0, 40.0]),
        (Resize::new(Ceil).alignment(Alignment::Asymmetric), &[0.0, 10.0, 20.0, 20.0, 40.0, 40.0]),
        (Resize::new(Linear).alignment(Alignment::Corners), &[0.0, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0]),
        (Resize::new(Linear).alignment(Alignment::PytorchHalfPixel), &[0.0]),
        (Resize::new(Linear).scales([0.4]).alignment(Alignment::HalfPixelSymmetric), &[15.0]),
        (Resize::new(Linear).antialias(true), &[6.25, 28.75]),
        (Resize::new(Linear).antialias(true).exclude_outside(true), &[50.0 / 7.0, 190.0 / 7.0]),
        (Resize::new(Cubic(-0.5)), &[4.375, 30.625]),
        (Resize::new(Linear).crop([(0.5, 1.5)], -1.0), &[15.0, 40.0, -1.0]),
    ];
    on_both_wgsl_paths(|device| {
        for (options, expected) in &cases {
            let y =
                tensor(device, &[0.0f32, 10.0, 20.0, 40.0], [4]).resize([expected.len()], options).unwrap();
            assert_close(&Host::read(&y), expected, |_| 1e-5, format_args!("{options:?}"));
        }
    });
}

#[test]
fn bilinear_images_of_any_type_and_layout() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(18) {
            let rng = &mut Rng::with_seed(seed);
            let from = [rng.usize(1..3), rng.usize(1..7), rng.usize(1..9), rng.usize(1..9)];
            let to = [from[0], from[1], rng.usize(1..15), rng.usize(1..15)];
            let x = Host::random(rng, [F32, F16, I8][seed as usize % 3], &from).quantized(rng, None);
            let (y, reals) =
                (x.upload_either(device, rng).resize(to, &Resize::new(Linear)).unwrap(), x.reals());

            let sample = |at: Vec<usize>| {
                let place = |axis: usize| {
                    ((at[axis] as f64 + 0.5) * from[axis] as f64 / to[axis] as f64 - 0.5)
                        .clamp(0.0, from[axis] as f64 - 1.0)
                };
                let share = |near: Vec<usize>| {
                    let weight: f64 = [2, 3]
                        .map(|axis| (1.0 - (near[axis - 2] as f64 - place(axis)).abs()).max(0.0))
                        .iter()
                        .product();
                    weight
                        * reals
                            [index_of([at[0], at[1], near[0], near[1]].map(|at| at as isize), &from).unwrap()]
                };
                positions(&from[2..]).map(share).sum()
            };
            let tolerance = if x.dtype == F16 { 4e-3 } else { 1e-5 };
            assert_close(
                &Host::read(&y.dequantize().unwrap()),
                &positions(&to).map(sample).collect::<Vec<_>>(),
                |_| tolerance,
                format_args!("{x:?} to {to:?}"),
            );
        }
    });
}

#[test]
fn nearest_keeps_the_type_and_bad_arguments_are_named() {
    let x = tensor(device(), &[1u8, 2], [1, 2]);
    assert_eq!(
        x.resize([2, 4], &Resize::new(Nearest)).unwrap().to_vec::<u8>().unwrap(),
        [1, 1, 2, 2, 1, 1, 2, 2]
    );
    assert_error(x.resize([4], &Resize::new(Linear)), "resize", &["1 sizes", "[1, 2]"]);
    assert_error(x.resize([1, 4], &Resize::new(Linear).scales([1.0, f64::NAN])), "resize", &["scale NaN"]);
    assert_error(x.slice(0, ..0).unwrap().resize([3, 2], &Resize::new(Linear)), "resize", &["size 0", "3"]);
}
