//! Softmax and the norms.

use fastrand::Rng;
use tensor8::{
    DType::{self, F16, F32, I8},
    Device, Norm, f16,
};

use crate::{
    reference::reduce::{log_sum_exp, mean, rows, squares, variance},
    support::{
        Host, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, on_every_path, seeds,
        specialized_on_every_path, tensor,
    },
};

const KINDS: [&str; 5] = ["softmax", "log_softmax", "l2_normalize", "layer_norm", "rms_norm"];
const EPSILON: f32 = 1e-3;

/// Within 2e-5 of the result's size (f16: 2e-3). The norms run from `axis` to the last one.
fn check(device: &Device, seed: u64, kind: &str, dtype: DType, shape: &[usize], axis: usize) {
    let rng = &mut Rng::with_seed(seed);
    let mut x = Host::random(rng, dtype, shape).quantized(rng, None);
    if kind.ends_with("softmax") && x.is_float() && shape[axis] > 30 {
        x.values.iter_mut().filter(|_| rng.usize(..8) == 0).for_each(|value| *value = f64::NEG_INFINITY);
    }
    let is_norm = kind.ends_with("_norm");
    let [weight, bias] =
        [F32, F16].map(|dtype| (is_norm && rng.bool()).then(|| Host::random(rng, dtype, &shape[axis..])));
    let norm = Norm::new().last_axes(shape.len() - axis).epsilon(EPSILON);
    let norm = weight.iter().fold(norm, |norm, weight| norm.weight(&weight.upload(device)));
    let norm = bias.iter().fold(norm, |norm, bias| norm.bias(&bias.upload(device)));

    let input = x.upload_either(device, rng);
    let run = || match kind {
        "softmax" => input.softmax(axis as isize),
        "log_softmax" => input.log_softmax(axis as isize - shape.len() as isize),
        "l2_normalize" => input.l2_normalize(axis as isize, EPSILON),
        "layer_norm" => input.layer_norm(&norm),
        _ => input.rms_norm(&norm),
    };

    let (reals, epsilon) = (x.reals(), f64::from(EPSILON));
    let mut expected = vec![0.0; reals.len()];
    let reduced: Vec<bool> =
        (0..shape.len()).map(|index| index == axis || (is_norm && index > axis)).collect();
    for indices in rows(shape, &reduced) {
        let row: Vec<f64> = indices.iter().map(|&index| reals[index]).collect();
        let (center, divisor) = match kind {
            "softmax" | "log_softmax" => (log_sum_exp(&row), 1.0),
            "l2_normalize" => (0.0, squares(&row, 0.0).sqrt().max(epsilon)),
            "layer_norm" => (mean(&row), (variance(&row, 0.0) + epsilon).sqrt()),
            _ => (0.0, (squares(&row, 0.0) / row.len() as f64 + epsilon).sqrt()),
        };
        for (place, index) in indices.into_iter().enumerate() {
            let value =
                (row[place] - center) / divisor * weight.as_ref().map_or(1.0, |weight| weight.values[place]);
            expected[index] = if kind == "softmax" {
                value.exp()
            } else {
                value + bias.as_ref().map_or(0.0, |bias| bias.values[place])
            };
        }
    }

    let y = run().unwrap();
    let context = format!("seed {seed}: {kind} of {x:?} along {axis} by {:?}", y.kernel());
    assert_eq!((y.shape(), y.dtype()), (shape, if dtype == F16 { F16 } else { F32 }), "{context}");
    let floor = if kind == "softmax" || kind == "l2_normalize" { 0.0 } else { 1.0 };
    let tolerance = |index: usize| match dtype {
        F16 => 2e-3 * (expected[index].abs() + floor) + 1e-4,
        _ => 2e-5 * (expected[index].abs() + floor),
    };
    let found = Host::read(&y);
    assert_close(&found, &expected, tolerance, &context);
    assert_same(&Host::read(&run().unwrap()), &found, format_args!("the second run of {context}"));
}

fn check_random(device: &Device, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let rank = rng.usize(1..=4);
    let size = |_| {
        [rng.usize(1..6), 4 * rng.usize(1..5), rng.usize(1..[0, 3000, 200, 40, 14][rank])][rng.usize(..3)]
    };
    let shape: Vec<usize> = (0..rank).map(size).collect();
    check(
        device,
        seed,
        KINDS[seed as usize % 5],
        [F32, F16, F32, I8][rng.usize(..4)],
        &shape,
        rng.usize(..rank),
    );
}

#[test]
fn any_axis_type_and_layout() {
    on_both_wgsl_paths(|device| seeds(100).for_each(|seed| check_random(device, seed)));
    specialized_on_every_path(|device| seeds(10).for_each(|seed| check_random(device, seed)));
}

#[test]
fn lengths_around_what_a_team_holds() {
    on_both_wgsl_paths(|device| {
        for edge in [8, 256, 512, 4096, 8192, 16_384, 80_000] {
            for (seed, length) in (0..).zip([edge - 4, edge - 1, edge, edge + 1, edge + 4]) {
                KINDS.into_iter().for_each(|kind| check(device, seed, kind, F32, &[3, length], 1));
            }
        }
        check(device, 0, "softmax", F32, &[3001, 132], 0);
    });
}

/// Runs a check on rows, on the same rows padded with masks until they take two passes, and on columns.
fn in_every_strategy(device: &Device, log: bool, rows: &[&[f32]], expected: &[&[f64]], tolerance: f64) {
    for (length, transposed) in [(rows[0].len(), false), (20_000, false), (rows[0].len(), true)] {
        let at = |row: usize, place: usize| {
            if transposed { place * rows.len() + row } else { row * length + place }
        };
        let mut values = vec![f32::NEG_INFINITY; rows.len() * length];
        let places = || (0..rows.len()).flat_map(|row| (0..rows[0].len()).map(move |place| (row, place)));
        places().for_each(|(row, place)| values[at(row, place)] = rows[row][place]);

        let (shape, axis) = if transposed { ([length, rows.len()], 0) } else { ([rows.len(), length], 1) };
        let x = tensor(device, &values, shape);
        let y = Host::read(&if log { x.log_softmax(axis) } else { x.softmax(axis) }.unwrap());
        let found: Vec<f64> = places().map(|(row, place)| y[at(row, place)]).collect();
        assert_close(&found, &expected.concat(), |_| tolerance, format_args!("shape {shape:?}"));
    }
}

#[test]
fn idle_invocations_do_not_feed_the_maximum() {
    on_every_path(|device| {
        in_every_strategy(device, false, &[&[-200.0, -201.0, -202.0]], &[&[0.66524, 0.24473, 0.09003]], 1e-5)
    });
}

#[test]
fn masks_and_undefined_rows() {
    let (mask, nan) = (f32::NEG_INFINITY, [f64::NAN; 3]);
    let (finite, halves) = ([0.0, mask, 0.0], [0.5, 0.0, 0.5]);
    on_every_path(|device| {
        for undefined in [[mask; 3], [f32::INFINITY, 0.0, 5.0], [1.0, f32::NAN, 2.0]] {
            in_every_strategy(
                device,
                false,
                &[&finite, &undefined, &finite, &finite],
                &[&halves, &nan, &halves, &halves],
                1e-7,
            );
        }
    });
}

#[test]
fn log_softmax_does_not_underflow() {
    on_every_path(|device| {
        in_every_strategy(
            device,
            true,
            &[&[0.0, -200.0], &[0.0, f32::NEG_INFINITY]],
            &[&[0.0, -200.0], &[0.0, f64::NEG_INFINITY]],
            1e-6,
        );
    });
}

#[test]
fn log_softmax_keeps_a_probability_near_one() {
    on_both_wgsl_paths(|device| {
        let x = tensor(device, &[0.0f32, -18.0, -18.0, 0.0], [2, 2]);
        let expected = [-1.523e-8, -18.0, -18.0, -1.523e-8];
        for axis in [0, 1] {
            assert_close(
                &Host::read(&x.log_softmax(axis).unwrap()),
                &expected,
                |index| -1e-4 * expected[index],
                axis,
            );
        }
    });
}

#[test]
fn halves_are_summed_as_f32() {
    on_every_path(|device| {
        let y = tensor(device, &[f16::ZERO; 8192], [8192]).softmax(0).unwrap();
        assert_same(&Host::read(&y), &[2f64.powi(-13); 8192], "softmax of zeros");
    });
}

#[test]
fn zeros_and_nothing() {
    on_both_wgsl_paths(|device| {
        let zeros = tensor(device, &[0.0f32; 4], [4]);
        for y in [zeros.l2_normalize(0, 1e-12), zeros.layer_norm(&Norm::new()), zeros.rms_norm(&Norm::new())]
        {
            assert_same(&Host::read(&y.unwrap()), &[0.0; 4], "norm of zeros");
        }
        assert_eq!(tensor::<f32>(device, &[], [2, 0]).softmax(1).unwrap().shape(), [2, 0]);
    });
}

#[test]
fn bad_arguments() {
    let x = tensor(device(), &[0.0f32; 6], [2, 3]);
    assert_error(x.softmax(2), "softmax", &["axis 2", "[2, 3]"]);
    assert_error(x.l2_normalize(0, -1.0), "l2_normalize", &["epsilon -1"]);
    assert_error(x.layer_norm(&Norm::new().last_axes(3)), "layer_norm", &["last 3 axes", "[2, 3]"]);
    assert_error(x.rms_norm(&Norm::new().weight(&x)), "rms_norm", &["weight", "[2, 3]", "[3]"]);
}
