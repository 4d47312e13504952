//! Fused attention.

use fastrand::Rng;
use tensor8::{
    Attention,
    DType::{self, Bool, F16, F32, I8, I32},
    Device, Program, ShaderPath, State, Tensor, internals,
};

use crate::{
    reference::{attention::attend, broadcast, positions},
    support::{
        Host, assert_close, assert_error, assert_same, device, full, on_both_wgsl_paths, on_cramped_devices,
        seeds, skip, specialized_on_every_path, tensor,
    },
};

#[derive(Clone, Copy, Debug)]
struct Case {
    dtype: DType,
    batch: usize,
    key_heads: usize,
    group: usize,
    queries: usize,
    keys: usize,
    features: [usize; 2],
    causal: bool,
    mask: Option<DType>,
}

const PLAIN: Case = Case {
    dtype: F32,
    batch: 1,
    key_heads: 2,
    group: 1,
    queries: 5,
    keys: 7,
    features: [8, 8],
    causal: false,
    mask: None,
};

impl Case {
    fn check(self, device: &Device) {
        let Self { dtype, batch, key_heads, group, queries, keys, features: [depth, width], .. } = self;
        let (rng, heads) = (&mut Rng::with_seed((queries * keys) as u64), key_heads * group);
        let [q, k, v] = [[heads, queries, depth], [key_heads, keys, depth], [key_heads, keys, width]]
            .map(|shape| Host::random(rng, dtype, &[&[batch][..], &shape].concat()));
        let scores_shape = [batch, heads, queries, keys];
        let mask_shape = scores_shape.map(|size| if rng.usize(..3) == 0 { 1 } else { size });
        let mask = self.mask.map(|dtype| Host::random(rng, dtype, &mask_shape));
        let added = mask.as_ref().map(|mask| match mask.dtype {
            Bool => Vec::from_iter(
                broadcast(&mask.values, &mask.shape, &scores_shape).iter().map(|seen| seen.ln()),
            ),
            _ => broadcast(&mask.values, &mask.shape, &scores_shape),
        });

        let mut expected = Vec::new();
        for (row, at) in positions(&[batch, heads, queries]).enumerate() {
            let key_head = at[0] * key_heads + at[1] / group;
            let score = |key: usize| {
                let pairs =
                    q.values[row * depth..][..depth].iter().zip(&k.values[(key_head * keys + key) * depth..]);
                let hidden = self.causal && key + queries > at[2] + keys;
                let product = pairs.map(|(a, b)| a * b).sum::<f64>() / (depth as f64).sqrt();
                if hidden {
                    f64::NEG_INFINITY
                } else {
                    product + added.as_ref().map_or(0.0, |all| all[row * keys + key])
                }
            };
            let values = &v.values[key_head * keys * width..][..keys * width];
            expected.extend(attend(&Vec::from_iter((0..keys).map(score)), values));
        }

        let options = mask.iter().fold(Attention::new(), |options, mask| options.mask(&mask.upload(device)));
        let options = if self.causal { options.causal() } else { options };
        let y =
            q.upload(device).attention(&k.upload(device), &v.upload_either(device, rng), &options).unwrap();
        assert_eq!((y.shape(), y.dtype()), (&[batch, heads, queries, width][..], dtype));
        let tolerance = if dtype == F16 { 1.1e-3 } else { 1e-5 };
        assert_close(&Host::read(&y), &expected, |_| tolerance, format_args!("{self:?}"));
    }
}

#[test]
fn sizes_around_the_tiles() {
    on_both_wgsl_paths(|device| {
        for queries in [1, 31, 32, 33, 63, 64, 65] {
            for keys in [1, 31, 32, 33, 63, 64, 65, 129] {
                for dtype in [F32, F16] {
                    Case { dtype, queries, keys, causal: keys % 2 == 1, ..PLAIN }.check(device);
                }
            }
        }
        let wide: &[_] = if full() { &[[36, 128], [3, 132], [4, 256], [4, 261]] } else { &[] };
        for &features in [[1, 3], [28, 60], [32, 64], [36, 68]].iter().chain(wide) {
            for (queries, dtype, keys) in [(5, F32, 70), (9, F32, 70), (9, F16, 70), (9, F32, 20)] {
                Case { features, queries, dtype, keys, ..PLAIN }.check(device);
            }
        }
    });
}

#[test]
fn few_keys() {
    let check = |device: &Device| {
        for (queries, keys) in [(7, 15), (8, 16), (9, 17), (16, 32), (13, 3)] {
            for (mask, causal) in [(None, true), (Some(Bool), false), (Some(F32), true)] {
                Case { batch: 2, group: 3, queries, keys, features: [64, 20], causal, mask, ..PLAIN }
                    .check(device);
            }
        }
    };
    on_both_wgsl_paths(check);
    specialized_on_every_path(check);
}

/// Keys that have much in common, as a trained model's do, give scores near 100 that differ by little. Rounding each of those
/// only once would leave a result 3e-6 off. Summing the values in `f32` leaves up to 5e-7 by itself.
#[test]
fn large_scores_of_few_keys_keep_their_differences() {
    let check = |device: &Device| {
        let (rng, keys, features) = (&mut Rng::with_seed(0), 32, 64);
        let [q, k, v] = [16, keys, keys].map(|rows| Host::random(rng, F32, &[1, 1, rows, features]));
        // With 12 bits in each factor, products are exact whether or not the device fuses them with their sums.
        let [q, k] = [q, k].map(|x| Host {
            values: x.values.iter().map(|value| ((value + 3.5) * 512.0).round() / 512.0).collect(),
            ..x
        });
        let expected = Vec::from_iter(q.values.chunks(features).flat_map(|query| {
            let score = |key: &[f64]| query.iter().zip(key).map(|(a, b)| a * b).sum::<f64>() / 8.0;
            attend(&Vec::from_iter(k.values.chunks(features).map(score)), &v.values)
        }));
        let y = q.upload(device).attention(&k.upload(device), &v.upload(device), &Attention::new()).unwrap();
        assert_close(&Host::read(&y), &expected, |_| 1e-6, "large scores");
    };
    on_both_wgsl_paths(check);
    specialized_on_every_path(check);
}

#[test]
fn scores_of_few_keys_survive_cancellation_and_may_be_huge() {
    on_both_wgsl_paths(|device| {
        let (q, v) =
            (tensor(device, &[1.0f32; 3], [1, 1, 1, 3]), tensor(device, &[2.0f32, 6.0], [1, 1, 2, 1]));
        let run = |keys: [f32; 6]| {
            Host::read(
                &q.attention(&tensor(device, &keys, [1, 1, 2, 3]), &v, &Attention::new().scale(1.0)).unwrap(),
            )
        };
        assert_close(&run([1e12, -1e12, 200.0, 0.0, 0.0, 200.0]), &[4.0], |_| 1e-6, "cancelling terms");
        assert_same(&run([1e12, 0.0, 200.0, 0.0, 0.0, 0.0]), &[2.0], "a huge score");
        assert_same(&run([f32::NEG_INFINITY, 1.0, 1.0, 0.0, 0.0, 0.0]), &[6.0], "an infinite key");
    });
}

#[test]
fn masks_groups_and_types() {
    let case = |seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        let dtype = [F32, F16][rng.usize(..2)];
        Case {
            dtype,
            batch: rng.usize(1..3),
            key_heads: rng.usize(1..3),
            group: rng.usize(1..4),
            queries: rng.usize(1..70),
            keys: rng.usize(1..100),
            features: [rng.usize(1..40), rng.usize(1..40)],
            causal: rng.bool(),
            mask: [None, Some(Bool), Some(dtype)][rng.usize(..3)],
        }
    };
    on_both_wgsl_paths(|device| seeds(12).for_each(|seed| case(seed).check(device)));
    on_cramped_devices(|device| seeds(8).for_each(|seed| case(seed).check(device)));
    specialized_on_every_path(|device| seeds(1).for_each(|seed| case(seed).check(device)));
}

#[test]
fn the_spirv_kernel_passes_its_self_test() {
    match internals::attention_self_test(device()).unwrap() {
        Some(verdict) => assert!(verdict),
        None => skip(if device().path() == ShaderPath::Native { "matrix" } else { "native" }, device()),
    }
}

/// Scores that climb make the kernel on matrix units rescale in every tile. An infinite value stays infinite.
#[test]
fn rising_scores_and_an_infinite_value() {
    on_both_wgsl_paths(|device| {
        let keys = Vec::from_iter((0..200).flat_map(|key| [key as f32 * 0.75, 0.0, 0.0, 0.0]));
        let values = Vec::from_iter((0..200).flat_map(|key| [key as f32, 1.0, -1.0, 2.0]));
        let q = tensor(device, &[1.0f32; 4 * 20], [1, 1, 20, 4]);
        let run = |values: &[f32]| {
            let [k, v] = [&keys[..], values].map(|x| tensor(device, x, [1, 1, 200, 4]));
            Host::read(&q.attention(&k, &v, &Attention::new().scale(1.0)).unwrap())
        };
        let mean = 199.0 - 1.0 / 0.75f64.exp_m1();
        assert_close(&run(&values), &[mean, 1.0, -1.0, 2.0].repeat(20), |_| 2e-4, "rising scores");
        let infinite = [&values[..799], &[f32::INFINITY]].concat();
        assert_close(&run(&infinite), &[mean, 1.0, -1.0, f64::INFINITY].repeat(20), |_| 2e-4, "infinity");
    });
}

#[test]
fn a_dynamic_quantization_gets_its_range_from_attention() {
    on_both_wgsl_paths(|device| {
        let block =
            |x: &Tensor| x.attention(x, x, &Attention::new())?.quantize_dynamic(DType::U8)?.dequantize();
        for keys in [9, 70] {
            let x = Host::random(&mut Rng::with_seed(0), F32, &[2, 3, keys, 12]).upload(device);
            let program = Program::trace([x.spec()], |[x]| block(&x)).unwrap();
            assert_same(&Host::read(&program.run([&x]).unwrap()), &Host::read(&block(&x).unwrap()), keys);
        }
    });
}

#[test]
fn extreme_scores() {
    on_both_wgsl_paths(|device| {
        let values = tensor(device, &[2.0f32, 6.0], [1, 1, 2, 1]);
        let hidden = f32::NEG_INFINITY;
        // The kernels on matrix units take many queries, and the one for few keys takes few features. In `f16` the lowest
        // `f32` is infinite.
        for (copies, features, dtype, lowest) in
            [(1, 1, F32, f32::MIN), (1, 68, F32, f32::MIN), (3, 68, F32, f32::MIN), (3, 1, F16, -65504.0)]
        {
            let mask = [hidden, hidden, lowest, lowest, lowest, 0.0, f32::NAN, 0.0, f32::INFINITY, 0.0];
            let [q, k] =
                [5 * copies, 2].map(|rows| Tensor::zeros(device, dtype, [1, 1, rows, features]).unwrap());
            let options = Attention::new().mask(&tensor(device, &mask.repeat(copies), [5 * copies, 2]));
            let y = q.attention(&k, &values.cast(dtype).unwrap(), &options).unwrap();
            let expected = [0.0, 4.0, 6.0, f64::NAN, f64::NAN].repeat(copies);
            assert_same(&Host::read(&y), &expected, "the rows of the mask");
        }
    });
}

/// Exporters hide keys with a huge finite number. A query from which it hides all of them averages the values, as in plain `f32`.
#[test]
fn a_huge_mask_absorbs_the_scores() {
    on_both_wgsl_paths(|device| {
        let (k, v) =
            (tensor(device, &[0.25f32, 0.75], [1, 1, 2, 1]), tensor(device, &[2.0f32, 6.0], [1, 1, 2, 1]));
        let options = Attention::new().mask(&tensor(device, &[-1e9, f32::MIN], [2, 1]));
        assert_close(&Host::read(&k.attention(&k, &v, &options).unwrap()), &[4.0; 2], |_| 1e-6, "the mean");
    });
}

#[test]
fn keys_and_values_far_outside_the_range_of_f16() {
    on_both_wgsl_paths(|device| {
        let rng = &mut Rng::with_seed(0);
        let [q, k, v] = [(); 3].map(|()| Host::random(rng, F32, &[1, 1, 40, 20]).upload(device));
        // The mask hides the first key, whose value is then free to dwarf the others.
        let (mut mask, mut sizes) = ([0.0f32; 40], [1.0f32; 40]);
        (mask[0], sizes[0]) = (f32::NEG_INFINITY, 1e12);
        let (options, sizes) =
            (Attention::new().mask(&tensor(device, &mask, [40])), tensor(device, &sizes, [40, 1]));
        let expected = Host::read(&q.attention(&k, &v, &options).unwrap());
        for factor in [2f32.powi(-70), 2f32.powi(70)] {
            let [k, v] = [&k, &v].map(|x| x.mul(&sizes).unwrap().mul(factor).unwrap());
            let y = q.div(factor).unwrap().attention(&k, &v, &options).unwrap().div(factor).unwrap();
            assert_close(&Host::read(&y), &expected, |_| 1e-6, factor);
        }
    });
}

/// Matrix units multiply `f16`, which must cost queries of `f32` neither their range nor their precision.
#[test]
fn queries_far_outside_the_range_of_f16() {
    on_both_wgsl_paths(|device| {
        let rng = &mut Rng::with_seed(0);
        let [q, k, v] = [F32, F16, F16]
            .map(|dtype| Host::random(rng, dtype, &[40, 1, 24]).upload(device).cast(F32).unwrap());
        let options = Attention::new().causal();
        let [queries, keys, values] = [&q, &k, &v].map(|x| x.reshape([1, 1, 40, 24]).unwrap());
        let expected = Host::read(&queries.attention(&keys, &values, &options.clone().scale(0.25)).unwrap());
        for factor in [1.0, 2f32.powi(-70), 2f32.powi(70)] {
            let (state, q) = (State::new(device, [1, 40, 1, 24]).unwrap(), q.mul(factor).unwrap());
            let y = state.attend(0, [&q, &k, &v], &options.clone().scale(0.25 / factor)).unwrap();
            assert_eq!(
                y.kernel().unwrap().starts_with("attention_matrix"),
                internals::has_wgsl_matrices(device)
            );
            assert_close(&Host::read(&y), &expected, |_| 1e-5, factor);
        }
    });
}

#[test]
fn a_program_reads_heads_in_place() {
    let x = Host::random(&mut Rng::with_seed(0), F32, &[2, 9, 3 * 2 * 8]).upload(device());
    let layer = |x: &Tensor| {
        let all = x.reshape([2, 9, 3, 2, 8])?.permute([2, 0, 3, 1, 4])?;
        let part = |index: isize| all.slice(0, index..=index)?.reshape([2, 2, 9, 8]);
        let keys = part(1)?.slice_step(2, .., -1)?;
        part(0)?
            .attention(&keys, &part(2)?, &Attention::new().scale(0.3))?
            .transpose(1, 2)?
            .reshape([2, 9, 16])
    };
    let program = Program::trace([x.spec()], |[x]| layer(&x)).unwrap();
    assert_eq!(internals::operations(&program), ["attention"]);
    assert_same(&Host::read(&program.run([&x]).unwrap()), &Host::read(&layer(&x).unwrap()), "the program");
}

#[test]
fn heads_that_are_repeated_for_their_queries_are_not_copied() {
    let rng = &mut Rng::with_seed(0);
    let [q, x] = [[2, 6, 3, 8], [2, 2, 5, 8]].map(|shape| Host::random(rng, F32, &shape).upload(device()));
    // Along the second axis the copies of a head are not neighbours, so they are no group.
    for (one, all, dispatches) in
        [([2, 2, 1, 5, 8], [2, 2, 3, 5, 8], 1), ([2, 1, 2, 5, 8], [2, 3, 2, 5, 8], 3)]
    {
        let repeat = |x: &Tensor| x.reshape(one)?.broadcast_to(all)?.reshape([2, 6, 5, 8]);
        let layer = |q: &Tensor, x: &Tensor| {
            q.attention(&repeat(x)?, &repeat(&x.slice_step(2, .., -1)?)?, &Attention::new())?.transpose(1, 2)
        };
        let program = Program::trace([q.spec(), x.spec()], |[q, x]| layer(&q, &x)).unwrap();
        assert_eq!(program.dispatch_count().min(3), dispatches, "{:?}", internals::operations(&program));
        assert_same(
            &Host::read(&program.run([&q, &x]).unwrap()),
            &Host::read(&layer(&q, &x).unwrap()),
            dispatches,
        );
    }
}

#[cfg(feature = "onnx")]
#[test]
fn the_importer_finds_it_as_exporters_write_it() {
    use tensor8::onnx::Model;

    use crate::support::onnx_file::{FLOAT, Graph, ints};

    let scaled_sides = ["a = Mul q s", "b = Mul t s", "p = MatMul a b", "c = Add p m", "w = Softmax c"];
    let guarded = ["n = IsNaN w", "g = Where n zero w", "y = MatMul g v"];
    let forms = [
        ([&scaled_sides[..], &guarded].concat(), 0.25, 0.0),
        (
            vec!["p = MatMul q t", "a = Div p s", "c = Add m a", "w = Softmax c", "y = MatMul w v"],
            2.0,
            f64::NAN,
        ),
    ];
    for ((lines, scale, of_hidden_row), batch) in
        forms.iter().flat_map(|form| [(form, &[2, 3][..]), (form, &[6])])
    {
        let (rng, shape) = (&mut Rng::with_seed(1), [batch, &[5, 8]].concat());
        let [q, k, v] = [(); 3].map(|()| Host::random(rng, F32, &shape));
        let mut mask = Host::random(rng, F32, &[5, 5]);
        mask.values[..7].fill(f64::NEG_INFINITY);
        let dims = Vec::from_iter(shape.iter().map(usize::to_string));
        let dims = Vec::from_iter(dims.iter().map(String::as_str));
        let graph =
            ["q", "k", "v"].into_iter().fold(Graph::default(), |graph, name| graph.input(name, FLOAT, &dims));
        let order: &[i64] = if batch.len() == 2 { &[0, 1, 3, 2] } else { &[0, 2, 1] };
        let graph =
            graph.input("m", FLOAT, &["5", "5"]).output("y", FLOAT).scalar("s", 0.5).scalar("zero", 0.0);
        let graph = graph.node("t = Transpose k", &[ints("perm", order)]).nodes(lines);

        let model = Model::from_bytes(device(), graph.file(17)).unwrap();
        let tensors = [&q, &k, &v, &mask].map(|host| host.upload(device()));
        let inputs = Vec::from_iter(["q", "k", "v", "m"].into_iter().zip(&tensors));
        let operations = internals::operations(&internals::onnx_program(&model, &inputs).unwrap());
        let is_whole = operations[0].ends_with("attention") && operations.len() == batch.len();
        assert!(is_whole, "{operations:?}");

        let expected = Vec::from_iter((0..30).flat_map(|row: usize| {
            let score = |key: usize| {
                let pairs = q.values[row * 8..][..8].iter().zip(&k.values[(row / 5 * 5 + key) * 8..]);
                pairs.map(|(a, b)| a * b).sum::<f64>() * scale + mask.values[row % 5 * 5 + key]
            };
            let sums = attend(&Vec::from_iter((0..5).map(score)), &v.values[row / 5 * 40..][..40]);
            if row.is_multiple_of(5) { vec![*of_hidden_row; 8] } else { sums }
        }));
        assert_close(
            &Host::read(&model.run(inputs).unwrap()[0]),
            &expected,
            |_| 1e-5,
            format_args!("{lines:?}"),
        );
    }
}

#[test]
fn empty_tensors_and_errors() {
    let ones = |dtype: DType, shape: &[usize]| {
        Host::new(dtype, shape, vec![1.0; shape.iter().product()]).upload(device())
    };
    let attention = |[q, k, v]: [&[usize]; 3], options: &Attention| {
        ones(I8, q).attention(&ones(F32, k), &ones(F16, v), options)
    };
    let (plain, x) = (&Attention::new(), &[1, 2, 3, 4][..]);
    assert_eq!(Host::read(&attention([x, &[1, 2, 0, 4], &[1, 2, 0, 1]], plain).unwrap()), [0.0; 6]);
    assert_eq!(Host::read(&attention([&[1, 1, 1, 0], &[1, 1, 2, 0], &[1, 1, 2, 1]], plain).unwrap()), [1.0]);

    assert_error(attention([&[2, 3, 4], x, x], plain), "attention", &["[2, 3, 4]", "[batch, heads"]);
    assert_error(attention([x, x, &[1, 2, 5, 4]], plain), "attention", &["[1, 2, 5, 4]", "number of keys"]);
    assert_error(attention([&[1, 2, 3, 8], x, x], plain), "attention", &["8 features", "has 4"]);
    assert_error(attention([&[1, 3, 3, 4], x, x], plain), "attention", &["2 key heads", "3 heads"]);
    assert_error(attention([x; 3], &Attention::new().scale(f32::NAN)), "attention", &["NaN"]);
    assert_error(
        attention([x; 3], &Attention::new().mask(&ones(F32, &[2]))),
        "attention",
        &["[2]", "[1, 2, 3, 3]"],
    );
    assert_error(attention([x; 3], &Attention::new().mask(&ones(I32, &[3]))), "attention", &["mask", "i32"]);
}
