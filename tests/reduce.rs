//! Reductions.

use fastrand::Rng;
use tensor8::{
    Axes,
    DType::{self, F16, F32, I8, I32, U8},
    Device, Quant, Result, Tensor, f16,
};

use crate::{
    reference::reduce::{best, log_sum_exp, mean, rows, squares, variance},
    support::{
        Host, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, on_every_path, seeds,
        specialized_on_every_path, tensor,
    },
};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

struct Reduction {
    name: &'static str,
    run: fn(&Tensor, Axes) -> Result<Tensor>,
    reference: fn(&[f64]) -> f64,
}

const REDUCTIONS: [Reduction; 12] = [
    Reduction { name: "sum", run: Tensor::sum, reference: |row| row.iter().sum() },
    Reduction { name: "mean", run: Tensor::mean, reference: mean },
    Reduction { name: "min", run: Tensor::min, reference: |row| row[best(row, -1.0)] },
    Reduction { name: "max", run: Tensor::max, reference: |row| row[best(row, 1.0)] },
    Reduction { name: "argmin", run: Tensor::argmin, reference: |row| best(row, -1.0) as f64 },
    Reduction { name: "argmax", run: Tensor::argmax, reference: |row| best(row, 1.0) as f64 },
    Reduction { name: "variance", run: |x, axes| x.variance(axes, 0.0), reference: |row| variance(row, 0.0) },
    Reduction {
        name: "std_dev",
        run: |x, axes| x.std_dev(axes, 1.0),
        reference: |row| variance(row, 1.0).sqrt(),
    },
    Reduction {
        name: "l1_norm",
        run: Tensor::l1_norm,
        reference: |row| row.iter().map(|value| value.abs()).sum(),
    },
    Reduction { name: "l2_norm", run: Tensor::l2_norm, reference: |row| squares(row, 0.0).sqrt() },
    Reduction { name: "log_sum_exp", run: Tensor::log_sum_exp, reference: log_sum_exp },
    Reduction { name: "product", run: Tensor::product, reference: |row| row.iter().product() },
];

/// Integer results must be exact, and floats within 1e-5 of the size of what went into them (f16: 1e-3).
fn check(device: &Device, seed: u64, reduction: &Reduction, dtype: DType, shape: &[usize], reduced: &[bool]) {
    let rng = &mut Rng::with_seed(seed);
    let mut x = Host::random(rng, dtype, shape);
    if reduction.name == "product" {
        // Factors that keep any product in range.
        let factor = |_| if dtype == U8 || rng.bool() { 1.0 } else { -1.0 };
        x.values = (0..x.values.len()).map(factor).collect();
        x.values.iter_mut().step_by(shape.iter().product::<usize>() / 5 + 1).for_each(|value| *value *= 3.0);
    } else if rng.bool() {
        let axis = Some(rng.usize(..4 * shape.len() + 1)).filter(|&axis| axis < shape.len());
        x = x.quantized(rng, axis);
    }
    let keep = rng.bool();
    let listed = (0..shape.len() as isize).filter(|&axis| reduced[axis as usize]);
    let axes = Axes::from(
        listed.map(|axis| if rng.bool() { axis } else { axis - shape.len() as isize }).collect::<Vec<_>>(),
    );
    let (axes, input) = (if keep { axes.keep() } else { axes }, x.upload_either(device, rng));
    let y = (reduction.run)(&input, axes.clone()).unwrap();
    let context = format!("seed {seed}: {} of {x:?} over {reduced:?}", reduction.name);

    let sizes = shape.iter().zip(reduced).filter(|(_, reduced)| keep || !**reduced);
    assert_eq!(
        y.shape(),
        sizes.map(|(&size, &reduced)| if reduced { 1 } else { size }).collect::<Vec<_>>(),
        "{context}"
    );
    let reals: Vec<f64> = x.reals().into_iter().map(|real| f64::from(real as f32)).collect();
    let precision = match y.dtype() {
        F32 => 1e-5,
        F16 => 1e-3,
        _ => 0.0,
    };
    let expect = |row: &Vec<usize>| {
        let row: Vec<f64> = row.iter().map(|&index| reals[index]).collect();
        let (expected, size) = ((reduction.reference)(&row), squares(&row, 0.0).sqrt());
        let size = if reduction.name == "sum" { size } else { size / (row.len() as f64).sqrt() };
        (
            if y.dtype() == I32 { f64::from(expected as i64 as i32) } else { expected },
            precision * (expected.abs() + size) + 1e-2 * precision,
        )
    };
    let (expected, tolerances): (Vec<f64>, Vec<f64>) = rows(shape, reduced).iter().map(expect).unzip();
    let found = Host::read(&y);
    assert_close(&found, &expected, |index| tolerances[index], &context);
    assert_same(
        &Host::read(&(reduction.run)(&input, axes).unwrap()),
        &found,
        format_args!("the second run of {context}"),
    );
}

fn check_random(device: &Device, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let rank = rng.usize(..=5);
    let size = |_| {
        [rng.usize(1..6), 4 * rng.usize(1..4), rng.usize(1..[2, 900, 150, 30, 12, 7][rank])][rng.usize(..3)]
    };
    let shape: Vec<usize> = (0..rank).map(size).collect();
    let reduced: Vec<bool> = (0..rank).map(|_| rng.usize(..5) < 3).collect();
    check(
        device,
        seed,
        &REDUCTIONS[seed as usize % 12],
        [F32, F16, I8, U8, I32][seed as usize / 12 % 5],
        &shape,
        &reduced,
    );
}

#[test]
fn any_axes_type_and_layout() {
    on_both_wgsl_paths(|device| seeds(120).for_each(|seed| check_random(device, seed)));
    specialized_on_every_path(|device| seeds(12).for_each(|seed| check_random(device, seed)));
}

/// Each of these is split over workgroups, or has more rows than one holds.
#[test]
fn long_rows_long_columns_and_many_rows() {
    let cases: [(&[usize], &[bool]); 6] = [
        (&[2, 300_000], &[false, true]),
        (&[70_001], &[true]),
        (&[3000, 132], &[true, false]),
        (&[40_000, 3], &[true, false]),
        (&[5000, 16], &[false, true]),
        (&[70_003, 2, 3], &[true, false, true]),
    ];
    on_both_wgsl_paths(|device| {
        for (seed, (shape, reduced)) in (0..).zip(cases) {
            for reduction in [0, 5, 6, 10].map(|index| &REDUCTIONS[index]) {
                check(device, seed, reduction, F32, shape, reduced);
            }
            check(device, seed, &REDUCTIONS[1], I8, shape, reduced);
        }
    });
}

fn floats(result: Result<Tensor>) -> Vec<f64> {
    Host::read(&result.unwrap())
}

#[test]
fn fewer_rows_than_a_workgroup_holds() {
    on_every_path(|device| {
        for (count, length) in (1..=5).flat_map(|count| [(count, 384), (count, 7)]) {
            let x = tensor(device, &vec![1.0f32; count * length], [count, length]);
            assert_eq!(floats(x.sum(1)), vec![length as f64; count]);
            assert_close(&floats(x.mean(1)), &vec![1.0; count], |_| 1e-6, "mean");
            assert_eq!(floats(x.sum([0, 1])), [(count * length) as f64]);
            assert_eq!(floats(x.variance(1, 0.0)), vec![0.0; count]);
            assert_close(
                &floats(x.softmax(1)),
                &vec![1.0 / length as f64; count * length],
                |_| 1e-7,
                "softmax",
            );
        }
    });
}

#[test]
fn any_subgroup_size() {
    on_every_path(|device| {
        for count in 1..=130 {
            assert_eq!(floats(tensor(device, &vec![1.0f32; count], [count]).sum(0)), [count as f64]);
        }
    });
}

#[test]
fn halves_are_summed_as_f32() {
    on_every_path(|device| {
        assert_eq!(floats(tensor(device, &[f16::from_f32(100.0); 1024], [1024]).mean(0)), [100.0])
    });
}

#[test]
fn nan_and_infinity() {
    on_every_path(|device| {
        let x = tensor(
            device,
            &[2.0, NAN, 7.0, -INFINITY, 1.0, INFINITY, -INFINITY, -INFINITY, -INFINITY, 0.0, -0.0, -1.0],
            [4, 3],
        );
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert_same(&floats(x.max(1)), &[nan, infinity, -infinity, 0.0], "max");
        assert_same(&floats(x.min(1)), &[nan, -infinity, -infinity, -1.0], "min");
        assert_same(&floats(x.argmax(1)), &[1.0, 2.0, 0.0, 0.0], "argmax");
        assert_same(&floats(x.argmin(1)), &[1.0, 0.0, 0.0, 2.0], "argmin");
        assert_same(&floats(x.sum(1)), &[nan, nan, -infinity, -1.0], "sum");
        assert_close(&floats(x.l2_norm(1)), &[nan, infinity, infinity, 1.0], |_| 1e-6, "l2_norm");
        assert_close(&floats(x.variance(1, 0.0)), &[nan, nan, nan, 2.0 / 9.0], |_| 1e-6, "variance");
        assert_close(
            &floats(x.log_sum_exp(1)),
            &[nan, infinity, -infinity, log_sum_exp(&[0.0, 0.0, -1.0])],
            |_| 1e-6,
            "log_sum_exp",
        );
    });
}

#[test]
fn variance_does_not_cancel() {
    on_every_path(|device| {
        assert_close(
            &floats(tensor(device, &[10_000.0f32, 10_001.0, 10_002.0], [3]).variance(0, 0.0)),
            &[2.0 / 3.0],
            |_| 1e-6,
            "3",
        );
        assert_eq!(floats(tensor(device, &[1e30f32; 1000], [1000]).variance(0, 0.0)), [0.0]);
    });
}

#[test]
fn empty_axes() {
    on_every_path(|device| {
        let x = tensor::<f32>(device, &[], [2, 0]);
        let results =
            [x.sum(1), x.product(1), x.max(1), x.min(1), x.mean(1), x.variance(1, 0.0), x.log_sum_exp(1)];
        let expected = [0.0, 1.0, -INFINITY, INFINITY, NAN, NAN, -INFINITY];
        for (result, expected) in results.into_iter().zip(expected) {
            assert_same(&floats(result), &[expected.into(); 2], "of nothing");
        }
        assert_eq!(x.sum(0).unwrap().shape(), [0]);
        assert_eq!(floats(tensor::<u8>(device, &[], [0]).min(0)), [255.0]);
        assert_eq!(floats(tensor::<i32>(device, &[], [0]).max(0)), [f64::from(i32::MIN)]);
    });
}

#[test]
fn integer_means_are_exact() {
    on_every_path(|device| {
        let x =
            tensor(device, &[200u8, 13, 77, 0, 255, 9, 41], [7]).with_quant(Quant::u8(0.013, 100)).unwrap();
        assert_eq!(x.mean(0).unwrap().to_vec::<f32>().unwrap(), [-105.0 * (0.013 / 7.0)]);
        let large = [i32::MIN, i32::MIN + 77, i32::MIN + 1, -5];
        let sum: i64 = large.iter().copied().map(i64::from).sum();
        assert_eq!(tensor(device, &large, [4]).mean(0).unwrap().to_vec::<f32>().unwrap(), [sum as f32 / 4.0]);
    });
}

#[test]
fn result_types() {
    let plain = tensor(device(), &[1u8, 2], [2]);
    let types = |x: &Tensor| REDUCTIONS.map(|reduction| (reduction.run)(x, 0.into()).unwrap().dtype());
    assert_eq!(types(&plain), [I32, F32, U8, U8, I32, I32, F32, F32, I32, F32, F32, I32]);
    assert_eq!(
        types(&plain.with_quant(Quant::u8(1.0, 0)).unwrap()),
        [F32, F32, F32, F32, I32, I32, F32, F32, F32, F32, F32, F32]
    );
    assert_eq!(
        types(&plain.cast(F16).unwrap()),
        [F16, F16, F16, F16, I32, I32, F16, F16, F16, F16, F16, F16]
    );
}

#[test]
fn bad_arguments() {
    let x = tensor::<f32>(device(), &[], [2, 0]);
    assert_error(x.sum(2), "sum", &["axis 2", "[2, 0]"]);
    assert_error(x.mean(-3), "mean", &["axis -3"]);
    assert_error(x.max([0, -2]), "max", &["axis 0", "twice"]);
    assert_error(x.argmax(1), "argmax", &["[2, 0]", "no element"]);
    assert_error(x.variance(0, NAN), "variance", &["correction NaN"]);
}
