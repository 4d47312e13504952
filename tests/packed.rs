//! Products and gathers on packed weights.

use fastrand::Rng;
use tensor8::{
    DType, Device, Linear, Program, Projection, Tensor, WeightFormat, WeightFormat::*, Weights, f16,
};

use crate::support::{self, assert_close, assert_error, assert_same, tensor};

fn floats(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

fn values(x: &Tensor) -> Vec<f64> {
    x.dequantize().unwrap().to_vec::<f32>().unwrap().into_iter().map(f64::from).collect()
}

/// Random weights, and their values. `gguf.rs` checks the decoding that gives those.
fn random(
    device: &Device,
    rng: &mut Rng,
    format: WeightFormat,
    [rows, columns]: [usize; 2],
) -> (Weights, Vec<f64>) {
    // The weights and the bytes in a block, and where it has its `f16` factors.
    let (block, bytes, factors): (usize, usize, &[usize]) = match format {
        Q4_1 => (32, 20, &[0, 2]),
        Q5_1 => (32, 24, &[0, 2]),
        Q6K => (256, 210, &[208]),
        _ => (1, 0, &[]),
    };
    let mut stored = Vec::from_iter((0..rows * columns / block * bytes).map(|_| rng.u8(..)));
    for (block, at) in (0..rows * columns / block).flat_map(|block| factors.iter().map(move |at| (block, at)))
    {
        let factor = (rng.f32() - 0.5) * if format == Q6K { 0.001 } else { 0.1 };
        stored[block * bytes + at..][..2].copy_from_slice(&f16::from_f32(factor).to_le_bytes());
    }
    let weights = match bytes {
        0 => Weights::quantize(&tensor(device, &floats(rng, rows * columns), [rows, columns]), format),
        _ => Weights::from_bytes(device, format, &stored, [rows, columns]),
    };
    let weights = weights.unwrap();
    let decoded = values(&weights.gather(&Tensor::arange(device, rows).unwrap()).unwrap());
    (weights, decoded)
}

/// The bits of `steps` choose a norm, a bias, a gate and a residual. `precision` is relative to the sum of magnitudes.
fn check(device: &Device, rng: &mut Rng, (weights, w): &(Weights, Vec<f64>), rows: usize, steps: u32) {
    let [outputs, inputs] = weights.shape();
    let [normed, biased, gated, adds] = [0, 1, 2, 3].map(|bit| steps >> bit & 1 == 1);
    let (gated, keeps_f32) = (gated && outputs % 2 == 0, steps >> 4 == 1);
    let width = outputs >> usize::from(gated);
    let [x, norm, bias, residual] =
        [rows * inputs, inputs, outputs, rows * width].map(|count| floats(rng, count));
    let mut options = if keeps_f32 { Projection::new().keep_f32() } else { Projection::new() };
    options = if normed { options.rms_norm(&tensor(device, &norm, [inputs]), 0.01) } else { options };
    options = if biased { options.bias(&tensor(device, &bias, [outputs])) } else { options };
    options = if gated { options.swiglu() } else { options };
    options = if adds { options.residual(&tensor(device, &residual, [1, rows, width])) } else { options };
    let y = tensor(device, &x, [1, rows, inputs]).project(weights, &options).unwrap();
    assert_eq!(y.shape(), [1, rows, width]);

    if rows > 8 && !keeps_f32 && weights.device_bytes() < (outputs * inputs) as u64 && inputs % 16 == 0 {
        assert_eq!(
            y.kernel().unwrap().starts_with("packed_matrix"),
            device.has_matrix_units(),
            "{:?}",
            y.kernel()
        );
    }
    let precision = if rows > 8 && !keeps_f32 { 1e-3 } else { 2e-6 };
    let (mut expected, mut tolerances) = (Vec::new(), Vec::new());
    for (row, column) in (0..rows).flat_map(|row| (0..width).map(move |column| (row, column))) {
        let own = Vec::from_iter(x[row * inputs..][..inputs].iter().map(|&value| f64::from(value)));
        let rms = (own.iter().map(|value| value * value).sum::<f64>() / inputs as f64 + 0.01).sqrt();
        let product = |output: usize| {
            let terms = (0..inputs).map(|k| {
                own[k] * w[output * inputs + k] * if normed { f64::from(norm[k]) / rms } else { 1.0 }
            });
            let error = precision * (terms.clone().map(f64::abs).sum::<f64>() + 1.0);
            (terms.sum::<f64>() + if biased { f64::from(bias[output]) } else { 0.0 }, error)
        };
        let (mut value, mut error) = product(column);
        if gated {
            let (up, up_error) = product(width + column);
            (value, error) = (
                value / (1.0 + (-value).exp()) * up,
                2.0 * (error * (up.abs() + 1.0) + up_error * value.abs()),
            );
        }
        expected.push(value + if adds { f64::from(residual[row * width + column]) } else { 0.0 });
        tolerances.push(error);
    }
    let context = format!("{rows} rows by {weights:?} with steps {steps:05b} on {:?}", y.kernel());
    assert_close(&values(&y), &expected, |index| tolerances[index], context);
}

#[test]
fn every_form_on_every_kernel() {
    support::on_both_wgsl_paths(|device| {
        let rng = &mut Rng::with_seed(1);
        for format in [F32, F16, Bf16, Q8_0, Q4_0, Q4_1, Q5_1, Q6K] {
            let weights = random(device, rng, format, [18, 256]);
            [1, 11].into_iter().for_each(|rows| check(device, rng, &weights, rows, 0b1111));
        }
    });
}

#[test]
fn tile_edges_and_every_set_of_steps() {
    support::on_every_path(|device| {
        let rng = &mut Rng::with_seed(2);
        let shapes = [
            [1, 1, 32],
            [2, 3, 32],
            [8, 6, 4128],
            [9, 2, 32],
            [31, 34, 96],
            [32, 32, 64],
            [33, 30, 160],
            [63, 66, 32],
            [65, 63, 96],
            [129, 130, 96],
        ];
        for (steps, [rows, outputs, inputs]) in (0..32).zip(shapes.into_iter().cycle()) {
            let weights = random(device, rng, Q4_0, [outputs, inputs]);
            check(device, rng, &weights, rows, steps);
        }
    });
}

/// A GPU gets its largest tiles only where they fill it.
#[test]
fn large_products_on_specialized_pipelines() {
    support::specialized_on_every_path(|device| {
        let rng = &mut Rng::with_seed(3);
        let large: &[[usize; 2]] = if support::full() { &[[257, 2114], [513, 4350]] } else { &[] };
        for &[rows, outputs] in [[1, 1030], [70, 130]].iter().chain(large) {
            let weights = random(device, rng, Q4_1, [outputs, 96]);
            check(device, rng, &weights, rows, 0b1111);
        }
    });
}

#[test]
fn rows_of_floats_need_not_be_whole_units() {
    let (device, rng) = (support::device(), &mut Rng::with_seed(4));
    for (inputs, rows) in [(1, 1), (17, 3), (47, 12)] {
        let weights = random(device, rng, F16, [4, inputs]);
        check(device, rng, &weights, rows, 0b1111);
    }
}

#[test]
fn an_input_may_exceed_the_range_of_f16() {
    support::on_every_path(|device| {
        let weights = Weights::quantize(&tensor(device, &[0.5f32; 64], [2, 32]), Q4_0).unwrap();
        let sizes = [0.0, 2f32.powi(-60), 1.0, 2f32.powi(17), 2f32.powi(100), 3.0, 4.0, 5.0, 6.0];
        let x = tensor(device, &sizes, [9, 1]).broadcast_to([9, 32]).unwrap();
        let expected = Vec::from_iter(sizes.iter().flat_map(|&size| [16.0 * f64::from(size); 2]));
        assert_same(
            &values(&x.project(&weights, &Projection::new()).unwrap()),
            &expected,
            "rows of one value",
        );
    });
}

#[test]
fn stacked_and_oversized_matrices_are_multiplied_in_parts() {
    support::on_cramped_devices(|device| {
        let rng = &mut Rng::with_seed(5);
        let parts = [(Q4_0, 3), (Q4_0, 7), (Q8_0, 300), (F16, 2)]
            .map(|(format, rows)| random(device, rng, format, [rows, 64]));
        let stacked = Weights::concat(parts.iter().map(|(weights, _)| weights)).unwrap();
        let all = Vec::from_iter(parts.iter().flat_map(|(_, values)| values.clone()));
        assert_same(
            &values(&stacked.gather(&Tensor::arange(device, 312).unwrap()).unwrap()),
            &all,
            "all rows",
        );
        let picked = stacked.gather(&tensor(device, &[-1, 9999, -9999], [3, 1])).unwrap();
        assert_eq!(picked.shape(), [3, 1, 64]);
        assert_same(&values(&picked), &[&all[311 * 64..], &all[311 * 64..], &all[..64]].concat(), "the ends");
        for (rows, steps) in [(1, 0b1111), (70, 0b1011)] {
            check(device, rng, &(stacked.clone(), all.clone()), rows, steps);
        }
    });
}

#[test]
fn the_steps_around_a_product_share_its_dispatch() {
    let (device, rng) = (support::device(), &mut Rng::with_seed(6));
    let halves = [(); 2].map(|()| random(device, rng, Q4_0, [64, 64]).0);
    let (weights, x) = (Weights::concat(&halves).unwrap(), tensor(device, &floats(rng, 64), [64]));
    let layer = |x: &Tensor, norm: &Tensor| {
        x.project(&weights, &Projection::new().rms_norm(norm, 1e-5).swiglu().residual(x))
    };
    let program = Program::trace([x.spec()], |[input]| layer(&input, &x)).unwrap();
    assert_eq!(program.dispatch_count(), 1);
    assert_same(&values(&program.run([&x]).unwrap()), &values(&layer(&x, &x).unwrap()), "traced and direct");
}

#[test]
fn quantizing_moves_no_weight_by_more_than_a_step() {
    let (device, rng) = (support::device(), &mut Rng::with_seed(7));
    let matrix = tensor(device, &[floats(rng, 96), vec![0.0; 32]].concat(), [2, 64]);
    for (format, step, bytes) in
        [(Q8_0, 0.005, 136), (Q4_0, 0.126, 72), (Bf16, 0.004, 258), (F16, 5e-4, 258), (F32, 0.0, 514)]
    {
        let weights = Weights::quantize(&matrix, format).unwrap();
        assert_eq!((weights.shape(), weights.device_bytes()), ([2, 64], bytes), "{format}");
        assert_close(
            &values(&weights.gather(&tensor(device, &[0, 1], [2])).unwrap()),
            &values(&matrix),
            |_| step,
            format,
        );
    }
}

#[test]
fn blocked_tensors_are_multiplied_without_a_float_copy() {
    let (device, rng) = (&support::builder().open().unwrap(), &mut Rng::with_seed(8));
    for (rows, inputs, block, transposed) in
        [(1, 512, 32, false), (20, 512, 32, true), (2, 500, 16, false), (3, 40, 64, true)]
    {
        let (x, bias) = (
            tensor(device, &floats(rng, rows * inputs), [rows, inputs]),
            tensor(device, &floats(rng, 64), [64]),
        );
        let shape = if transposed { [inputs, 64] } else { [64, inputs] };
        let weights = tensor(device, &floats(rng, 64 * inputs), shape)
            .quantize_blocks(isize::from(!transposed), block)
            .unwrap();
        let options = Linear::new().bias(&bias).relu();
        let layer = |x: &Tensor, w: &Tensor| {
            if transposed { x.matmul_with(w, &options) } else { x.linear(w, &options) }
        };
        let program = Program::trace([x.spec()], |[x]| layer(&x, &weights)).unwrap();
        let expected = values(&layer(&x, &weights.cast(DType::F32).unwrap()).unwrap());
        assert_close(&values(&program.run([&x]).unwrap()), &expected, |_| 1e-4, format_args!("{shape:?}"));
        assert!(
            program.memory().constants < 2 * 64 * inputs as u64,
            "{shape:?} keeps {:?}",
            program.memory()
        );
    }
}

#[test]
fn errors() {
    let device = support::device();
    let ones = |shape: [usize; 2]| tensor(device, &vec![1f32; shape[0] * shape[1]], shape);
    let from_bytes = |bytes: &[u8], shape| Weights::from_bytes(device, Q8_0, bytes, shape);
    assert_error(from_bytes(&[0; 33], [1, 32]), "Weights::from_bytes", &["Q8_0", "34 bytes, not 33"]);
    assert_error(from_bytes(&[0; 34], [1, 33]), "Weights::from_bytes", &["33", "blocks of 32"]);
    assert_error(from_bytes(&[], [0, 32]), "Weights::from_bytes", &["empty"]);
    assert_error(
        from_bytes(&[[0; 34], [255; 34]].concat(), [2, 32]),
        "Weights::from_bytes",
        &["row 1", "NaN"],
    );
    assert_error(Weights::quantize(&ones([1, 256]), Q4K), "Weights::quantize", &["Q4_K can only be read"]);
    assert_error(
        Weights::quantize(&ones([1, 32]).div(0.0).unwrap(), Q8_0),
        "Weights::quantize",
        &["inf", "row 0"],
    );
    assert_error(
        Weights::quantize(&ones([1, 32]).mul(1e9).unwrap(), Q8_0),
        "Weights::quantize",
        &["row 0", "range"],
    );

    let [weights, wider] = [32, 64].map(|inputs| Weights::quantize(&ones([3, inputs]), Q8_0).unwrap());
    assert_error(Weights::concat([&weights, &wider]), "Weights::concat", &["32 and 64"]);
    assert_error(Weights::concat([]), "Weights::concat", &["no matrix"]);
    assert_error(weights.gather(&ones([1, 1])), "Weights::gather", &["i32"]);
    let project = |inputs: usize, options: Projection| ones([2, inputs]).project(&weights, &options);
    assert_error(project(31, Projection::new()), "project", &["[2, 31]", "32 features"]);
    assert_error(project(32, Projection::new().swiglu()), "project", &["3 outputs"]);
    assert_error(project(32, Projection::new().bias(&ones([1, 3]))), "project", &["bias", "[3]"]);
    assert_error(project(32, Projection::new().residual(&ones([1, 3]))), "project", &["residual", "[2, 3]"]);
    assert_error(
        project(32, Projection::new().rms_norm(&ones([1, 32]), 0.0)),
        "project",
        &["weight", "[32]"],
    );
    assert_eq!(ones([0, 32]).project(&weights, &Projection::new()).unwrap().shape(), [0, 3]);
}
