//! Addition.

use fastrand::Rng;
use tensor8::{
    Addition,
    DType::{F16, F32, I8, I32, U8},
    Quant,
};

use crate::support::{
    Host, HostQuant, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, seeds, tensor,
};

fn fixed_point_sum(a: &Host, b: &Host, output: &HostQuant, low: f32) -> Vec<f64> {
    let (scale, zero_point) = output.at(&[]);
    let ratios = [a, b].map(|x| x.quant_or_identity().scales[0] / scale);
    let sum = |(a, b): (f64, f64)| {
        let steps = crate::reference::add::fixed_point(a, b, ratios);
        output.saturate(steps.max(f64::from(low / scale).round_ties_even()), zero_point)
    };
    a.centered().into_iter().zip(b.centered()).map(sum).collect()
}

#[test]
fn q8_sums_are_exact() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(40) {
            let rng = &mut Rng::with_seed(seed);
            let shape = [rng.usize(1..3), rng.usize(1..40), rng.usize(1..30)];
            let [a, b, y] = [(); 3].map(|()| [I8, U8][rng.usize(..2)]);
            let [mut a, b] = [a, b].map(|dtype| Host::random(rng, dtype, &shape).quantized(rng, None));
            a.quant.as_mut().unwrap().scales[0] *= [1.0, 1.0, 1e-4, 300.0][rng.usize(..4)];
            let output = HostQuant::random(rng, y, None, 1, 0.02);
            let (options, low) =
                if rng.bool() { (Addition::new().relu(), 0.0) } else { (Addition::new(), f32::NEG_INFINITY) };

            let options =
                options.output(if rng.bool() { output.constants() } else { output.tensors(device) });
            let y = a.upload_either(device, rng).add_with(&b.upload_either(device, rng), &options).unwrap();
            assert_same(&Host::read(&y), &fixed_point_sum(&a, &b, &output, low), format_args!("seed {seed}"));
        }
    });
}

#[test]
fn other_types_add_as_reals() {
    on_both_wgsl_paths(|device| {
        let rng = &mut Rng::with_seed(0);
        for (a, b, result) in
            [(F32, F32, F32), (F16, F16, F16), (F16, F32, F32), (I8, U8, F32), (F32, I8, F32)]
        {
            let [a, b] = [a, b].map(|dtype| Host::random(rng, dtype, &[2, 7, 5]).quantized(rng, Some(1)));
            let y = a
                .upload_channels_last(device)
                .add_with(&b.upload(device), &Addition::new().clamp(-1.0, 2.0))
                .unwrap();
            let expected: Vec<f64> =
                a.reals().iter().zip(b.reals()).map(|(a, b)| (a + b).clamp(-1.0, 2.0)).collect();
            assert_eq!(y.dtype(), result);
            assert_close(
                &Host::read(&y),
                &expected,
                |_| if result == F16 { 2e-3 } else { 1e-6 },
                format_args!("{a:?} + {b:?}"),
            );
        }

        let whole = tensor(device, &[i32::MAX, -7], [2]);
        assert_eq!(
            (whole.dtype(), whole.add(&whole).unwrap().to_vec::<i32>().unwrap()),
            (I32, vec![-2, -14])
        );
        let x = tensor(device, &[f32::NAN, -1.0, 1.0], [3]);
        assert_same(
            &Host::read(&x.add_with(&x, &Addition::new().relu()).unwrap()),
            &[f64::NAN, 0.0, 2.0],
            "ReLU",
        );
        assert_eq!(
            x.add_with(&x, &Addition::new().output(Quant::u8(0.5, 9))).unwrap().to_vec::<u8>().unwrap(),
            [9, 5, 13]
        );
    });
}

#[test]
fn bad_arguments() {
    let (a, b) = (tensor(device(), &[0i8; 6], [2, 3]), tensor(device(), &[0i8; 6], [3, 2]));
    assert_error(a.add(&b), "add", &["[2, 3]", "[3, 2]"]);
    assert_error(a.add_with(&a, &Addition::new().output(Quant::i8(f32::NAN, 0))), "add", &["scale NaN"]);
}
