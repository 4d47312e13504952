//! Elementwise operations: their values, their types and their broadcasting.

use fastrand::Rng;
use tensor8::{
    DType::{self, Bool, F16, F32, I8, I32, U8},
    Quant, Result, Tensor,
};

use crate::{
    reference::{broadcast, erf},
    support::{
        Host, HostQuant, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, seeds,
        specialized_on_every_path, tensor,
    },
};

type Unary = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64);
type Binary = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>, fn(f64, f64) -> f64);

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

const UNARY: &[Unary] = &[
    ("neg", Tensor::neg, |x| -x),
    ("abs", Tensor::abs, f64::abs),
    ("sqrt", Tensor::sqrt, f64::sqrt),
    ("recip", Tensor::recip, f64::recip),
    ("exp", Tensor::exp, f64::exp),
    ("log", Tensor::log, f64::ln),
    ("sin", Tensor::sin, f64::sin),
    ("cos", Tensor::cos, f64::cos),
    ("tanh", Tensor::tanh, f64::tanh),
    ("erf", Tensor::erf, erf),
    ("floor", Tensor::floor, f64::floor),
    ("ceil", Tensor::ceil, f64::ceil),
    ("round", Tensor::round, f64::round_ties_even),
    ("relu", Tensor::relu, |x| x.clamp(0.0, f64::INFINITY)),
    ("clamp", |x| x.clamp(-1.5, 6.0), |x| x.clamp(-1.5, 6.0)),
    ("sigmoid", Tensor::sigmoid, sigmoid),
    ("silu", Tensor::silu, |x| x * sigmoid(x)),
    ("gelu", Tensor::gelu, |x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0),
    ("gelu_tanh", Tensor::gelu_tanh, |x| {
        x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
    }),
    ("hard_swish", Tensor::hard_swish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    ("hard_sigmoid", |x| x.hard_sigmoid(0.25, 0.5), |x| (x / 4.0 + 0.5).clamp(0.0, 1.0)),
    ("leaky_relu", |x| x.leaky_relu(0.25), |x| if x < 0.0 { x / 4.0 } else { x }),
];

const BINARY: &[Binary] = &[
    ("add", |a, b| a.add(b), |a, b| a + b),
    ("sub", |a, b| a.sub(b), |a, b| a - b),
    ("mul", |a, b| a.mul(b), |a, b| a * b),
    ("minimum", |a, b| a.minimum(b), |a, b| if a.is_nan() || a < b { a } else { b }),
    ("maximum", |a, b| a.maximum(b), |a, b| if a.is_nan() || a > b { a } else { b }),
    ("equal", |a, b| a.equal(b), |a, b| (a == b).into()),
    ("not_equal", |a, b| a.not_equal(b), |a, b| (a != b).into()),
    ("less", |a, b| a.less(b), |a, b| (a < b).into()),
    ("less_or_equal", |a, b| a.less_or_equal(b), |a, b| (a <= b).into()),
    ("greater", |a, b| a.greater(b), |a, b| (a > b).into()),
    ("greater_or_equal", |a, b| a.greater_or_equal(b), |a, b| (a >= b).into()),
];

const SPECIAL: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Within 1e-5 of the value, or near zero within 5e-7.
fn check_unary(device: &tensor8::Device, (name, method, reference): Unary) {
    let grid = (-400..=400)
        .map(|step| f64::from(step) / 64.0)
        .chain([1e-20, -1e-6, 1.001, 30.0, -30.0, 80.0, -200.0, 9999.5]);
    let values: Vec<f64> = grid.map(|x| f64::from(x as f32)).chain(SPECIAL).collect();
    let expected: Vec<f64> = values.iter().map(|&x| f64::from(reference(x) as f32)).collect();
    let y = method(&Host::new(F32, &[values.len()], values).upload(device)).unwrap();
    assert_close(&Host::read(&y), &expected, |index| 1e-5 * expected[index].abs() + 5e-7, name);
}

#[test]
fn functions_of_one_float() {
    on_both_wgsl_paths(|device| UNARY.iter().for_each(|&function| check_unary(device, function)));
    let every = if crate::support::full() { 1 } else { 17 };
    specialized_on_every_path(|device| {
        UNARY.iter().step_by(every).for_each(|&function| check_unary(device, function))
    });
}

#[test]
fn functions_of_two_floats() {
    on_both_wgsl_paths(|device| {
        let values = [&[0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 3.0, -3.0, 6.0, 17.0, -18.0][..], &SPECIAL].concat();
        let [a, b] = [[values.len(), 1], [1, values.len()]]
            .map(|shape| Host::new(F32, &shape, values.clone()).upload(device));
        let more: [Binary; 2] = [("div", |a, b| a.div(b), |a, b| a / b), ("pow", |a, b| a.pow(b), f64::powf)];
        for (name, method, reference) in BINARY.iter().chain(&more) {
            let expected: Vec<f64> = values
                .iter()
                .flat_map(|&a| values.iter().map(move |&b| f64::from(reference(a, b) as f32)))
                .collect();
            let tolerance = |index: usize| if *name == "pow" { 2e-5 * expected[index].abs() } else { 0.0 };
            assert_close(&Host::read(&method(&a, &b).unwrap()), &expected, tolerance, name);
        }
    });
}

/// As a value of `dtype` holds it.
fn stored(value: f64, dtype: DType) -> f64 {
    match dtype {
        I8 => (value as i64 as i8).into(),
        U8 => (value as i64 as u8).into(),
        I32 => (value as i64 as i32).into(),
        _ => value,
    }
}

#[test]
fn any_shapes_layouts_and_types_broadcast() {
    let types = [
        (F32, F32, F32),
        (F16, F16, F16),
        (F16, F32, F32),
        (I8, I8, I8),
        (U8, U8, U8),
        (I8, U8, I32),
        (I32, I32, I32),
        (U8, F16, F16),
        (Bool, I8, I8),
        (Bool, Bool, I32),
    ];
    on_both_wgsl_paths(|device| {
        for seed in seeds(150) {
            let rng = &mut Rng::with_seed(seed);
            let shape: Vec<usize> =
                (0..rng.usize(..6)).map(|_| [1, 2, 3, 4, 5, 8, 17][rng.usize(..7)]).collect();
            let ((left, right, common), (name, method, reference)) =
                (types[rng.usize(..types.len())], BINARY[rng.usize(..BINARY.len())]);
            let [a, b] = [left, right].map(|dtype| {
                let skipped = rng.usize(..=shape.len()) * rng.usize(..2);
                let own: Vec<usize> =
                    shape[skipped..].iter().map(|&size| if rng.usize(..4) == 0 { 1 } else { size }).collect();
                Host::random(rng, dtype, &own)
            });
            let y = method(&a.upload_either(device, rng), &b.upload_either(device, rng)).unwrap();
            let context = format!("seed {seed}: {name} of {a:?} and {b:?}");
            assert_eq!(
                y.dtype(),
                if name.contains("equal") || ["less", "greater"].contains(&name) { Bool } else { common },
                "{context}"
            );

            let [a, b] = [a, b].map(|x| broadcast(&x.values, &x.shape, y.shape()));
            let expected: Vec<f64> =
                a.into_iter().zip(b).map(|(a, b)| stored(reference(a, b), y.dtype())).collect();
            let precision = [(F32, 1e-7), (F16, 1e-3)]
                .into_iter()
                .find(|(dtype, _)| *dtype == y.dtype())
                .map_or(0.0, |(_, precision)| precision);
            assert_close(
                &Host::read(&y),
                &expected,
                |index| precision * expected[index].abs().max(0.1),
                context,
            );
        }
    });
}

#[test]
fn integers_divide_and_raise_without_traps() {
    on_both_wgsl_paths(|device| {
        let a = tensor(device, &[7, -7, 7, i32::MIN, 2, -1, 3], [7]);
        let b = tensor(device, &[2, 2, 0, -1, -1, -3, 21], [7]);
        assert_eq!(a.div(&b).unwrap().to_vec::<i32>().unwrap(), [3, -3, 0, i32::MIN, -2, 0, 0]);
        assert_eq!(a.pow(&b).unwrap().to_vec::<i32>().unwrap(), [49, 49, 1, 0, 0, -1, 3i32.wrapping_pow(21)]);
        assert_eq!(a.clamp(-1.5, 2.5).unwrap().to_vec::<i32>().unwrap(), [2, -1, 2, -1, 2, -1, 2]);
    });
}

#[test]
fn numbers_take_the_tensors_type_where_it_holds_them() {
    let bytes = tensor(device(), &[200u8, 3], [2]);
    let described = |y: Result<Tensor>| y.map(|y| (y.dtype(), Host::read(&y))).unwrap();
    assert_eq!(described(bytes.add(100)), (U8, vec![44.0, 103.0]));
    assert_eq!(described(bytes.add(-1)), (I32, vec![199.0, 2.0]));
    assert_eq!(described(bytes.mul(0.5)), (F32, vec![100.0, 1.5]));
    assert_eq!(described(bytes.cast(F16).unwrap().sub(0.5)), (F16, vec![199.5, 2.5]));
    assert_eq!(described(bytes.with_quant(Quant::u8(0.5, 1)).unwrap().add(1)), (F32, vec![100.5, 2.0]));
}

#[test]
fn logic_and_select() {
    on_both_wgsl_paths(|device| {
        let (a, b) = (
            tensor(device, &[false, true], [2, 1]),
            tensor(device, &[0.0f32, f32::NAN], [2]).cast(Bool).unwrap(),
        );
        let truths = |y: Result<Tensor>| y.unwrap().to_vec::<bool>().unwrap();
        assert_eq!(truths(a.and(&b)), [false, false, false, true]);
        assert_eq!(truths(a.or(&b)), [false, true, true, true]);
        assert_eq!(truths(a.xor(&b)), [false, true, true, false]);
        assert_eq!(truths(a.not()), [true, false]);
        assert_eq!([a.min(..), a.max(..)].map(truths), [[false], [true]]);
        let chosen = a.select(&tensor(device, &[1i8, -2], [2]), f32::NEG_INFINITY).unwrap();
        assert_same(&Host::read(&chosen), &[f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, -2.0], "select");
    });
}

#[test]
fn q8_stays_q8_through_clamps_and_tables() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(8) {
            let rng = &mut Rng::with_seed(seed);
            let x = Host::random(rng, [I8, U8][seed as usize % 2], &[2, 19, 30]).quantized(rng, None);
            let (own, output) = (
                x.quant_or_identity(),
                HostQuant::random(rng, [I8, U8][seed as usize / 2 % 2], None, 1, 0.01),
            );
            let through = |quant: &HostQuant, function: fn(f32) -> f32| -> Vec<f64> {
                let steps = |centered: f64| {
                    (function(centered as f32 * own.scales[0]) / quant.scales[0]).round_ties_even()
                };
                x.centered()
                    .into_iter()
                    .map(|centered| quant.saturate(steps(centered).into(), quant.zero_points[0]))
                    .collect()
            };
            let tensor = x.upload_either(device, rng);
            let clamped = tensor.clamp(-0.3, 0.7).unwrap();
            assert_eq!(clamped.quant().unwrap().scales().unwrap(), own.scales);
            assert_same(&Host::read(&clamped), &through(&own, |x| x.clamp(-0.3, 0.7)), seed);
            assert_same(
                &Host::read(&tensor.map_q8(output.constants(), f32::sin).unwrap()),
                &through(&output, f32::sin),
                seed,
            );
        }
    });
}

#[test]
fn bad_arguments() {
    let (a, b) = (tensor(device(), &[0.0f32; 6], [2, 3]), tensor(device(), &[true; 2], [2]));
    assert_error(a.mul(&b), "mul", &["[2, 3]", "[2]", "3 and 2"]);
    assert_error(a.clamp(1.0, 0.0), "clamp", &["1", "0"]);
    assert_error(a.select(1, 2), "select", &["bool", "f32"]);
    assert_error(b.and(&a), "and", &["bool", "f32"]);
    assert_error(a.map_q8(Quant::i8(1.0, 0), f32::sin), "map_q8", &["f32"]);
    assert!(a.slice(0, ..0).unwrap().exp().unwrap().to_vec::<f32>().unwrap().is_empty());
}

/// Large enough for a GPU's invocations to take sixteen bytes each.
#[test]
fn bytes_in_whole_chunks() {
    let check = |device: &tensor8::Device, shape: [usize; 4], channels_last: bool| {
        let rng = &mut Rng::with_seed(0);
        let hosts = [(I8, shape), (U8, [shape[0], shape[1], 1, 1])]
            .map(|(dtype, shape)| Host::random(rng, dtype, &shape));
        let [x, gate] = hosts.each_ref().map(|host| match channels_last {
            true => host.upload(device).max_pool2d(&tensor8::Pool2d::new([1, 1])).unwrap(),
            false => host.upload(device),
        });
        let pairs = hosts[0].values.iter().zip(broadcast(&hosts[1].values, &hosts[1].shape, &shape));
        let expected = Vec::from_iter(pairs.map(|(x, gate)| f64::from(x + 128.0 < gate)));
        let below = |[x, gate]: [Tensor; 2]| x.cast(I32)?.add(128)?.less(&gate);
        let program = tensor8::Program::trace([x.spec(), gate.spec()], below).unwrap();
        assert_same(&Host::read(&program.run([&x, &gate]).unwrap()), &expected, format_args!("{shape:?}"));
    };
    on_both_wgsl_paths(|device| check(device, [2, 21, 160, 176], false));
    specialized_on_every_path(|device| check(device, [2, 21, 160, 176], true));
    on_both_wgsl_paths(|device| check(device, [3, 37, 5, 3], true));
}
