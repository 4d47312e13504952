//! Matrix products, and blocked weights.

use fastrand::Rng;
use tensor8::{
    DType::{self, F16, F32, I8, I32, U8},
    Linear, Quant, Tensor,
    internals::ConvPlan,
};

use crate::{
    reference::broadcast,
    support::{
        Host, assert_close, assert_error, assert_same, device, full, on_both_wgsl_paths, on_every_path,
        seeds, specialized_on_every_path, tensor,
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
    plans: impl Fn(Vec<ConvPlan>) -> Vec<ConvPlan>,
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
    let forced: Vec<Linear> = plans(ConvPlan::all_for_batches(&x, &y).unwrap())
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
            let sample = |plans: Vec<ConvPlan>| {
                let last = plans[plans.len() - 1];
                plans.into_iter().step_by(if full() { 1 } else { 5 }).chain([last, last.split(3)]).collect()
            };
            check(device, seed, [&[3], &[3], &[3]], [37, 88, 21], types, sample);
        }
    });
}

#[test]
fn one_row_takes_the_vector_kernel() {
    on_both_wgsl_paths(|device| {
        let y = tensor(device, &[0.5f32; 512], [512])
            .matmul(&tensor(device, &vec![1i8; 512 * 2048], [512, 2048]))
            .unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), [256.0; 2048]);
        assert!(y.kernel().unwrap().starts_with("conv_vector"), "{:?}", y.kernel());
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
