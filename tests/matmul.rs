//! Matrix products, and blocked weights.

use fastrand::Rng;
use tensor8::{
    DType::{self, F16, F32, I8, I32, U8},
    Linear, Program, Quant, Tensor,
    internals::{self, LayerPlan},
};

use crate::{
    reference::broadcast,
    support::{
        Host, assert_close, assert_error, assert_same, device, full, on_both_wgsl_paths, on_cramped_devices,
        on_every_path, seeds, specialized_on_every_path, tensor,
    },
};

/// The product of two stacks of matrices, broadcast to `batch`.
fn product(a: (&[f64], &[usize]), b: (&[f64], &[usize]), batch: &[usize], [m, k, n]: [usize; 3]) -> Vec<f64> {
    let (a, b) =
        (broadcast(a.0, a.1, &[batch, &[m, k]].concat()), broadcast(b.0, b.1, &[batch, &[k, n]].concat()));
    let entry = |index: usize| {
        (0..k).map(|term| a[index / n * k + term] * b[(index / (m * n) * k + term) * n + index % n]).sum()
    };
    (0..batch.iter().product::<usize>() * m * n).map(entry).collect()
}

/// Integer sums must be exact. `plans` picks among the kernels for a batch, or none for the default.
fn check(
    device: &tensor8::Device,
    seed: u64,
    batches: [&[usize]; 3],
    sizes: [usize; 3],
    types: [DType; 2],
    plans: impl Fn(Vec<LayerPlan>) -> Vec<LayerPlan>,
) {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(seed), sizes);
    let a = Host::random(rng, types[0], &[batches[0], &[m, k]].concat()).quantized(rng, None);
    let axis = rng.bool().then_some(batches[1].len() + 1);
    let b = Host::random(rng, types[1], &[batches[1], &[k, n]].concat()).quantized(rng, axis);
    let exact = !a.is_float() && !b.is_float();
    let [left, right] = [&a, &b].map(|x| if exact { x.centered() } else { x.reals() });
    let expected = product((&left, &a.shape), (&right, &b.shape), batches[2], sizes);

    let (x, y) = (a.upload(device), b.upload(device));
    let options = Linear::new().output_dtype(if exact { I32 } else { F32 });
    let forced: Vec<Linear> = plans(LayerPlan::all_for_product(&x, &y).unwrap())
        .iter()
        .map(|plan| plan.force_product(options.clone()))
        .collect();
    for options in if forced.is_empty() { vec![options] } else { forced } {
        let found = x.matmul_with(&y, &options).unwrap();
        assert_eq!(found.shape(), [batches[2], &[m, n]].concat());
        assert_close(
            &Host::read(&found),
            &expected,
            |_| if exact { 0.0 } else { 3e-6 * k as f64 },
            format_args!("{:?}: {a:?} by {b:?}", found.kernel()),
        );
    }
}

const TYPES: [[DType; 2]; 7] = [[I8, I8], [U8, I8], [F32, F32], [F16, F16], [F32, I8], [F16, U8], [I8, F32]];

#[test]
fn batches_broadcast_for_every_pair_of_types() {
    let batches: [[&[usize]; 3]; 5] = [
        [&[], &[], &[]],
        [&[2, 3], &[], &[2, 3]],
        [&[3], &[3], &[3]],
        [&[], &[2], &[2]],
        [&[2, 1], &[1, 3], &[2, 3]],
    ];
    let case = |device: &tensor8::Device, seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        let sizes = [
            [1, rng.usize(1..70)][rng.usize(..2)],
            [3, 16, 64, rng.usize(1..70)][rng.usize(..4)],
            rng.usize(1..40),
        ];
        check(device, seed, batches[seed as usize % 5], sizes, TYPES[seed as usize % 7], |_| Vec::new());
    };
    on_every_path(|device| seeds(14).for_each(|seed| case(device, seed)));
    specialized_on_every_path(|device| case(device, 7));
}

#[test]
fn no_tile_mixes_two_matrices() {
    on_every_path(|device| {
        for (seed, types) in (0..).zip([[I8, I8], [F32, F32], [F16, F16]]) {
            let sample = |plans: Vec<LayerPlan>| {
                let last = plans[plans.len() - 1];
                plans.into_iter().step_by(if full() { 1 } else { 5 }).chain([last, last.split(3)]).collect()
            };
            check(device, seed, [&[3], &[3], &[3]], [37, 88, 21], types, sample);
        }
    });
}

#[test]
fn sizes_around_each_tile_edge() {
    on_every_path(|device| {
        for (types, lanes) in [([I8, I8], 16), ([F32, F32], 4), ([F16, F16], 8)] {
            let [a, b] = types.map(|dtype| Host::new(dtype, &[1, 1], vec![0.0]).upload(device));
            let plans = LayerPlan::all_for_product(&a, &b).unwrap();
            for (seed, plan) in (0..).zip(plans).step_by(if full() { 1 } else { 4 }) {
                let [rows, columns, chunks] = plan.tile().unwrap_or([4, 4, 32]);
                // Each size is one below, on and one above its edge, with the others elsewhere.
                for turn in 0..3 {
                    let around = |edge: usize, shift: usize| edge + (turn + shift) % 3 - 1;
                    let sizes = [around(rows, 0), around(2 * chunks * lanes, 1), around(columns, 2)];
                    let batch: &[usize] = if turn == 1 { &[2] } else { &[] };
                    check(device, seed, [batch; 3], sizes, types, |_| vec![plan]);
                }
            }
        }
    });
}

/// Whole numbers, so that every type multiplies them exactly.
fn small_integers(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Host {
    let values = (0..shape.iter().product()).map(|_| rng.u8(..5).into()).collect();
    Host::new(dtype, shape, values)
}

type View = fn(&Tensor) -> tensor8::Result<Tensor>;

/// The ways to get a side of `[2, 3, rows, columns]` from another tensor: its shape, and the view.
fn stored_forms(form: usize, [rows, columns]: [usize; 2]) -> (Vec<usize>, View) {
    match form {
        0 => (vec![2, 3, rows, columns], |x| Ok(x.clone())),
        1 => (vec![2, 3, columns, rows], |x| x.transpose(-1, -2)),
        2 => (vec![2, rows, 3, columns], |x| x.permute([0, 2, 1, 3])),
        3 => (vec![2, 3, rows + 1, columns + 16], |x| x.slice(2, 1..)?.slice(3, ..-16)),
        4 => (vec![2, 3, rows, 2 * columns], |x| x.slice_step(3, .., -2)?.slice_step(1, .., -1)),
        5 => (vec![3, columns, rows], |x| x.transpose(-1, -2)),
        _ => (vec![2, 1, rows, columns + 3], |x| x.slice(3, 3..)),
    }
}

#[test]
fn a_program_reads_views_in_place() {
    let case = |device: &tensor8::Device, seed: u64, in_place: bool| {
        let rng = &mut Rng::with_seed(seed);
        let types = [[I8, I8], [F32, F32], [F16, F16], [U8, U8], [F16, I8], [F32, U8]][seed as usize % 6];
        let [m, k, n] = [rng.usize(1..40), [32, 48, rng.usize(1..70)][rng.usize(..3)], 4 * rng.usize(1..9)];
        let [(left_shape, left), (right_shape, right)] =
            [[m, k], [k, n]].map(|sizes| stored_forms(rng.usize(..7), sizes));
        let [a, b] = [(types[0], left_shape), (types[1], right_shape)]
            .map(|(dtype, shape)| small_integers(rng, dtype, &shape).upload(device));
        let [x, y] = [left(&a).unwrap(), right(&b).unwrap()];
        let batch = if x.shape().len() + y.shape().len() == 6 {
            vec![3]
        } else {
            vec![2, x.shape()[x.shape().len() - 3].max(y.shape()[y.shape().len() - 3])]
        };
        let expected = product((&Host::read(&x), x.shape()), (&Host::read(&y), y.shape()), &batch, [m, k, n]);

        let plans = LayerPlan::all_for_product(&x, &y).unwrap();
        let options = Linear::new().output_dtype(F32);
        let options = if in_place { plans[rng.usize(..plans.len())].force_product(options) } else { options };
        let program =
            Program::trace([a.spec(), b.spec()], |[a, b]| left(&a)?.matmul_with(&right(&b)?, &options))
                .unwrap();
        let found = program.run([&a, &b]).unwrap();
        assert_same(&Host::read(&found), &expected, format_args!("seed {seed}: {:?}", found.kernel()));
        // A left side of `u8` has a zero point as it is stored. The right side's column sums then take a dispatch, and so does
        // the table.
        let dispatches = if types[0] == U8 { 3 } else { 1 };
        assert!(
            !in_place || internals::operations(&program) == vec!["matmul"; dispatches],
            "seed {seed}: {program:?}"
        );
    };
    on_every_path(|device| seeds(12).for_each(|seed| case(device, seed, true)));
    specialized_on_every_path(|device| seeds(2).for_each(|seed| case(device, seed, true)));
    on_cramped_devices(|device| seeds(12).for_each(|seed| case(device, seed, false)));
}

/// A side that is copied, since the other is long, and a batch of more axes than a kernel walks.
#[test]
fn sides_that_are_not_read_in_place() {
    on_every_path(|device| {
        check(device, 0, [&[2]; 3], [520, 37, 516], [I8, U8], |_| Vec::new());
        check(device, 1, [&[2, 1, 2, 1], &[1, 2, 1, 2], &[2; 4]], [3, 20, 5], [U8, I8], |_| Vec::new());
        check(device, 2, [&[1, 2, 1, 2, 2], &[2, 1, 2, 1, 1], &[2; 5]], [3, 20, 5], [F32, F32], |_| {
            Vec::new()
        });
    });
}

/// The terms of the next row, or padding, share a chunk with the end of a sum.
#[test]
fn nothing_past_the_end_of_a_sum_counts() {
    on_every_path(|device| {
        for dtype in [F32, F16] {
            let rows = [[1.0; 13].as_slice(), &[f64::NAN; 3]].concat().repeat(8);
            let x = Host::new(dtype, &[8, 16], rows).upload(device);
            let side = |x: &Tensor| x.slice(1, ..13);
            let plans = LayerPlan::all_for_product(&x, &x).unwrap();
            for plan in plans.into_iter().step_by(if full() { 1 } else { 5 }) {
                let options = plan.force_product(Linear::new());
                let program =
                    Program::trace([x.spec()], |[x]| side(&x)?.linear(&side(&x)?, &options)).unwrap();
                assert_same(&Host::read(&program.run([&x]).unwrap()), &[13.0; 64], plan);
            }
        }
    });
}

#[test]
fn each_row_may_have_its_own_scale() {
    let case = |device: &tensor8::Device, seed: u64, forced: bool| {
        let rng = &mut Rng::with_seed(seed);
        // Where no kernel is forced, the rows are too many for one piece.
        let [m, k, n] = [rng.usize(2..40) + if forced { 0 } else { 300 }, rng.usize(1..70), rng.usize(8..40)];
        let a = Host::random(rng, [I8, U8][seed as usize % 2], &[2, m, k]).quantized(rng, Some(1));
        let b = Host::random(rng, I8, &[k, n]).quantized(rng, Some(1));
        let (x, weights, bias) = (a.upload(device), b.upload(device), Host::random(rng, F32, &[n]));
        let by_blocks = x.dequantize().unwrap().quantize_blocks(2, k).unwrap();

        let plans = LayerPlan::all_for_product(&x, &weights).unwrap();
        let plan = plans[seed as usize % plans.len()].split(1 + seed as usize % 3 / 2);
        let options = Linear::new().bias(&bias.upload(device));
        let options = if forced { plan.force_product(options) } else { options };
        for x in [x, by_blocks] {
            let reals = Host::read(&x.dequantize().unwrap());
            let sums = product((&reals, &a.shape), (&b.reals(), &b.shape), &[2], [m, k, n]);
            let expected =
                Vec::from_iter(sums.iter().zip(bias.values.iter().cycle()).map(|(sum, bias)| sum + bias));
            let transposed = weights.transpose(0, 1).unwrap();
            for y in [x.matmul_with(&weights, &options).unwrap(), x.linear(&transposed, &options).unwrap()] {
                assert_close(&Host::read(&y), &expected, |_| 3e-6 * k as f64, format_args!("seed {seed}"));
                assert!(!y.kernel().unwrap().contains("x=f32"), "{:?}", y.kernel());
            }
        }
    };
    on_every_path(|device| seeds(4).for_each(|seed| case(device, seed, true)));
    on_cramped_devices(|device| seeds(2).for_each(|seed| case(device, seed, false)));

    let x =
        tensor(device(), &[1i8; 4], [2, 2]).with_quant(Quant::per_axis(I8, 0, &[1.0, 2.0], &[0, 0])).unwrap();
    let sums = Linear::new().output_dtype(I32);
    assert_error(x.matmul_with(&x.without_quant().unwrap(), &sums), "matmul", &["one scale"]);
}

#[test]
fn one_row_takes_the_vector_kernel() {
    on_both_wgsl_paths(|device| {
        let y = tensor(device, &[0.5f32; 512], [512])
            .matmul(&tensor(device, &vec![1i8; 512 * 2048], [512, 2048]))
            .unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), [256.0; 2048]);
        assert!(y.kernel().unwrap().starts_with("matmul_vector"), "{:?}", y.kernel());
    });
}

#[test]
fn vectors_empty_sides_and_scales_along_the_sum() {
    let ones = |shape: &[usize]| tensor(device(), &vec![1i8; shape.iter().product()], shape);
    let described = |y: Tensor| (y.shape().to_vec(), Host::read(&y));
    let of = |a: &[usize], b: &[usize]| described(ones(a).matmul(&ones(b)).unwrap());
    assert_eq!(of(&[3], &[3]), (vec![], vec![3.0]));
    assert_eq!(of(&[2, 1, 3], &[3]), (vec![2, 1], vec![3.0; 2]));
    assert_eq!(of(&[3], &[2, 3, 1]), (vec![2, 1], vec![3.0; 2]));
    assert_eq!(of(&[2, 0], &[0, 2]), (vec![2, 2], vec![0.0; 4]));
    assert_eq!(of(&[2, 3], &[3, 0]), (vec![2, 0], vec![]));
    assert_eq!(of(&[0, 2, 3], &[0, 3, 2]), (vec![0, 2, 2], vec![]));

    let scaled = |axis| ones(&[2, 2]).with_quant(Quant::per_axis(I8, axis, &[1.0, 10.0], &[0, 0])).unwrap();
    assert_eq!(
        described(scaled(0).matmul(&scaled(0)).unwrap()),
        (vec![2, 2], vec![11.0, 11.0, 110.0, 110.0])
    );

    assert_error(ones(&[2, 3]).matmul(&ones(&[2, 3])), "matmul", &["3 columns", "2 rows"]);
    assert_error(ones(&[2, 1, 1]).matmul(&ones(&[3, 1, 1])), "matmul", &["[2, 1, 1]", "[3, 1, 1]"]);
    assert_error(ones(&[]).matmul(&ones(&[1])), "matmul", &["scalar"]);
}

#[test]
fn an_empty_product_keeps_its_columns_scales() {
    let ones = |shape: [usize; 2]| tensor(device(), &vec![1i8; shape[0] * shape[1]], shape);
    let product = |rows: usize, depth: usize, scales: &[f32], options: &Linear| {
        let quant = Quant::per_axis(I8, 1, scales, &vec![3; scales.len()]);
        let weights = ones([depth, scales.len()]).with_quant(quant).unwrap();
        ones([rows, depth]).matmul_with(&weights, options).unwrap()
    };
    let sums = Linear::new().output_dtype(DType::I32);
    assert_eq!(product(0, 3, &[1.0, 10.0], &sums).shape(), [0, 2]);
    assert_eq!(product(2, 3, &[], &sums).shape(), [2, 0]);
    let biased = Linear::new().bias(&tensor(device(), &[4, 5], [2]));
    assert_eq!(Host::read(&product(1, 0, &[1.0, 10.0], &biased)), [4.0, 50.0]);
}

#[test]
fn blocks_have_their_own_scales() {
    on_both_wgsl_paths(|device| {
        let x = tensor(device, &[127.0f32, -1.0, 254.0, 508.0, 1.0, 1270.0, 10.0, 0.0, 0.0, -127.0], [2, 5]);
        let q = x.quantize_blocks(1, 2).unwrap();
        assert_eq!(q.quant().unwrap().scales().unwrap(), [1.0, 4.0, 1.0 / 127.0, 10.0, 1.0, 1.0]);
        assert_eq!(q.to_vec::<i8>().unwrap(), [127, -1, 64, 127, 127, 127, 1, 0, 0, -127]);
        let y = tensor(device, &[1.0f32; 5], [5]).linear(&q, &Linear::new()).unwrap();
        assert_close(&Host::read(&y), &[891.0, 1153.0], |_| 1e-3, "blocked weights");

        let down = Quant::per_axis(U8, 0, &[1.0, 2.0, 3.0, 4.0], &[0, 1, 2, 3]).blocks(2);
        let given = tensor(device, &[5u8; 6], [3, 2]).with_quant(down.clone()).unwrap();
        assert_same(
            &Host::read(&given.dequantize().unwrap()),
            &[5.0, 8.0, 5.0, 8.0, 9.0, 8.0],
            "blocks down the rows",
        );
        assert_error(x.quantize(down), "quantize", &["4 scales", "[1, 5] blocks"]);

        // Windows cannot replace a file that is open.
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        tensor8::Safetensors::save(&file, [("w", &given)], []).unwrap();
        let loaded = tensor8::Safetensors::open(&file).unwrap().tensor(device, "w").unwrap();
        assert_eq!(Host::read(&loaded.dequantize().unwrap()), Host::read(&given.dequantize().unwrap()));
    });
}
