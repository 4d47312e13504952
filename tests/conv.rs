//! Every convolution kernel against the reference.

use fastrand::Rng;
use tensor8::{
    Conv2d,
    DType::{self, F16, F32, I8, I32, U8},
    Device, Linear, ShaderPath,
    internals::LayerPlan,
};

use crate::{
    reference::{Window, conv::Geometry},
    support::{
        Host, assert_close,
        conv_case::{ConvCase, Kernels, Types},
        full, on_every_path, seeds, specialized_on_every_path, tensor,
    },
};

const Q8: Types = [I8, I8, I8];
const EVERY_KERNEL: Kernels<'_> = Kernels::Forced(&|plans| plans);

fn pick(rng: &mut Rng, types: &[DType]) -> DType {
    types[rng.usize(..types.len())]
}

fn random_q8_case(seed: u64) -> ConvCase {
    let rng = &mut Rng::with_seed(seed);
    let types = [pick(rng, &[I8, U8]), pick(rng, &[I8, U8]), pick(rng, &[I8, U8, I8, U8, I32, F32, F16])];
    ConvCase::new(seed, Geometry::random(rng), types, rng.bool())
}

fn random_float_case(seed: u64) -> ConvCase {
    let rng = &mut Rng::with_seed(seed);
    let (x, weights) =
        [(F32, F32), (F16, F16), (F32, I8), (F16, U8), (F32, F16), (F16, F32), (U8, F32)][rng.usize(..7)];
    let result =
        pick(rng, &[if x == F16 { F16 } else { F32 }, if x == F16 { F16 } else { F32 }, F32, F16, I8]);
    ConvCase::new(seed, Geometry::random(rng), [x, weights, result], rng.bool())
}

/// Kernel number `index` of those on offer, so that a run of seeds visits them all.
fn in_turn(index: u64) -> impl Fn(Vec<LayerPlan>) -> Vec<LayerPlan> {
    move |plans| vec![plans[index as usize % plans.len()]]
}

fn plans_for(device: &Device, types: Types) -> Vec<LayerPlan> {
    let [x, weights] = [types[0], types[1]].map(|dtype| Host::new(dtype, &[1; 4], vec![0.0]).upload(device));
    LayerPlan::all(&x, &weights, &Conv2d::new(), false).unwrap()
}

#[test]
fn every_q8_kernel_on_random_geometry() {
    on_every_path(|device| {
        for seed in seeds(40) {
            let geometry = Geometry::random(&mut Rng::with_seed(seed));
            // Stems are a variant of their own, and a quick run leaves most of them to the next test.
            if full() || geometry.groups * geometry.group_in > 4 {
                ConvCase::new(seed, geometry, [[I8, U8][seed as usize % 2], I8, I8], false)
                    .check(device, &EVERY_KERNEL);
            }
        }
    });
}

#[test]
fn q8_types_and_zero_points_on_each_kernel_in_turn() {
    on_every_path(|device| {
        seeds(24).for_each(|seed| drop(random_q8_case(seed).check(device, &Kernels::Forced(&in_turn(seed)))))
    });
}

#[test]
fn float_kinds_on_each_kernel_in_turn() {
    on_every_path(|device| {
        seeds(18)
            .for_each(|seed| drop(random_float_case(seed).check(device, &Kernels::Forced(&in_turn(seed)))))
    });
}

#[test]
fn default_choice_with_specialized_pipelines() {
    specialized_on_every_path(|device| {
        seeds(10).for_each(|seed| drop(random_q8_case(1000 + seed).check(device, &Kernels::Default)));
        seeds(4).for_each(|seed| drop(random_float_case(1000 + seed).check(device, &Kernels::Default)));
    });
}

/// Specialization folds away different code where steps line up with taps, so this geometry has such steps.
#[test]
fn each_kernel_specialized_on_whole_tiles() {
    specialized_on_every_path(|device| {
        let case = ConvCase::new(0, Geometry::same(&[5, 7], &[3, 3], [1, 256, 32]), Q8, false);
        let every = if full() { 1 } else { 3 };
        assert!(
            !case
                .check(device, &Kernels::Forced(&|plans| plans.into_iter().step_by(every).collect()))
                .is_empty()
        );
    });
}

#[test]
fn sizes_around_each_tile_edge() {
    on_every_path(|device| {
        for (types, lanes) in [(Q8, 16), ([F32; 3], 4)] {
            for (seed, plan) in (0..).zip(plans_for(device, types)) {
                let [pixels, channels, chunks] = plan.tile().unwrap_or([4, 4, 1]);
                // Each size is one below, on and one above its edge, with the others elsewhere.
                for turn in 0..3 {
                    let around = |edge: usize, shift: usize| edge + (turn + shift) % 3 - 1;
                    let counts = [1, around(2 * chunks * lanes, 1), around(channels, 2)];
                    let geometry =
                        Geometry::same(&[around(pixels, 0)], &[if turn == 0 { 1 } else { 3 }], counts);
                    ConvCase::new(seed, geometry, types, false)
                        .check(device, &Kernels::Forced(&|_| vec![plan]));
                }
            }
        }
    });
}

/// Kernels that are no multiple of the stride leave some phases fewer taps, and outputs that are none leave them fewer pixels.
#[test]
fn transposed_convolutions_run_by_phases() {
    let case = |seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        let kernel = Vec::from_iter((0..[2, 1, 2, 3][seed as usize % 4]).map(|_| rng.usize(2..6)));
        let mut window = Window::same(&kernel);
        window.stride = Vec::from_iter(kernel.iter().map(|&size| rng.usize(2..=size.min(3))));
        let geometry = Geometry {
            batch: 2,
            transposed: Some(window.stride.iter().map(|&stride| rng.usize(..stride)).collect()),
            window,
            ..Geometry::same(
                &vec![3; kernel.len()],
                &kernel,
                [[1, 5, 9], [1, 24, 10], [2, 8, 4]][rng.usize(..3)],
            )
        };
        ConvCase::new(
            seed,
            geometry,
            [Q8, [U8, U8, I8], [F32; 3], Q8, [F16; 3]][seed as usize % 5],
            rng.bool(),
        )
    };
    let whole_and_split = |seed: u64| {
        move |plans| in_turn(seed)(plans).iter().flat_map(|plan| [*plan, plan.split(2)]).collect()
    };
    on_every_path(|device| {
        seeds(6).for_each(|seed| drop(case(seed).check(device, &Kernels::Forced(&whole_and_split(seed)))))
    });
    specialized_on_every_path(|device| {
        seeds(1).for_each(|seed| drop(case(seed).check(device, &Kernels::Default)))
    });
}

/// So few input channels are loaded four taps at a time, and do not run by phases.
#[test]
fn transposed_convolutions_of_three_byte_channels() {
    let mut window = Window::same(&[3, 5]);
    window.stride = vec![2, 3];
    let geometry =
        Geometry { transposed: Some(vec![1, 0]), window, ..Geometry::same(&[4, 3], &[3, 5], [1, 3, 10]) };
    let case = ConvCase::new(0, geometry, Q8, false);
    let some = |plans: Vec<LayerPlan>| plans.into_iter().step_by(if full() { 1 } else { 4 }).collect();
    on_every_path(|device| assert!(!case.check(device, &Kernels::Forced(&some)).is_empty()));
}

/// A phase with fewer taps must not multiply the input by the zeros that pad its weights.
#[test]
fn infinity_reaches_only_the_outputs_under_its_window() {
    on_every_path(|device| {
        for dtype in [F32, F16] {
            let x = Host::new(dtype, &[1, 8, 3], [f64::INFINITY, 1.0, 1.0].repeat(8)).upload(device);
            let weights = Host::new(dtype, &[8, 4, 3], vec![1.0; 96]).upload(device);
            let conv = tensor8::Conv1d::new().stride(2);
            let expected = [f64::INFINITY, f64::INFINITY, f64::INFINITY, 8.0, 16.0, 8.0, 8.0].repeat(4);
            for plan in LayerPlan::all(&x, &weights, &conv, true).unwrap().into_iter().step_by(if full() {
                1
            } else {
                5
            }) {
                let y = x.conv_transpose1d(&weights, &plan.force(conv.clone())).unwrap();
                assert_close(&Host::read(&y), &expected, |_| 0.0, plan);
            }
        }
    });
}

/// Eight channels to a chunk are what the matrix kernel for `f16` needs.
#[test]
fn halves_in_whole_chunks() {
    on_every_path(|device| {
        let (name, shader) = match device.path() {
            ShaderPath::Native => ("matrix", "conv_matrix_f16"),
            _ => ("wgsl matrix", "conv_matrix_wgsl"),
        };
        for seed in seeds(6).filter(|_| device.has_matrix_units()) {
            let rng = &mut Rng::with_seed(seed);
            let geometry = Geometry {
                group_in: 8 * rng.usize(1..5),
                group_out: 4 * rng.usize(1..9),
                ..Geometry::random(rng)
            };
            let types = [F16, [F16, U8][seed as usize % 2], [F16, F32, I8][seed as usize % 3]];
            let on_matrices = |mut plans: Vec<LayerPlan>| {
                plans.retain(|plan| plan.to_string().starts_with(name));
                vec![plans[2 * seed as usize % plans.len()].split(1 + seed as usize / 5 % 2)]
            };
            let kernel = ConvCase::new(seed, geometry, types, true)
                .check(device, &Kernels::Forced(&on_matrices))
                .remove(0);
            assert!(kernel.starts_with(shader), "{kernel}");
        }
    });
}

#[test]
fn explicit_im2col() {
    on_every_path(|device| {
        for seed in seeds(16) {
            let case = if seed % 4 == 3 { random_float_case(seed) } else { random_q8_case(seed) };
            let kernel = case.check(device, &Kernels::Im2col).remove(0);
            assert!(kernel.starts_with("im2col + conv_"), "{kernel}");
        }
    });
}

#[test]
fn split_sums() {
    on_every_path(|device| {
        for seed in seeds(10) {
            let split =
                |plans| in_turn(seed)(plans).iter().flat_map(|plan| [plan.split(2), plan.split(7)]).collect();
            let case = if seed % 3 == 2 { random_float_case(seed) } else { random_q8_case(seed) };
            case.check(device, &Kernels::Forced(&split));
        }
    });
}

/// Each output type, with and without weight zero points, for stems and for wider inputs, on each kernel.
/// A quick run takes a sample.
#[test]
fn every_variant() {
    on_every_path(|device| {
        let q8 = [I8, I32, F32, F16].map(|result| [I8, I8, result]);
        let floats =
            [F32, F16].map(|x| [F32, F16, I8].map(|weights| [F32, F16].map(|result| [x, weights, result])));
        let mut seed = 0;
        for &types in q8.iter().chain(floats.as_flattened().as_flattened()) {
            let forms: &[_] = if types[0] == I8 {
                &[(3, false), (3, true), (21, false), (21, true)]
            } else {
                &[(21, true)]
            };
            for (&(channels, asymmetric), plan) in forms
                .iter()
                .flat_map(|form| plans_for(device, types).into_iter().map(move |plan| (form, plan)))
            {
                seed += 1;
                if full() || seed % 17 == 0 {
                    let case = ConvCase::new(
                        seed,
                        Geometry::same(&[6, 7], &[3, 5], [1, channels, 10]),
                        types,
                        asymmetric,
                    );
                    case.check(device, &Kernels::Forced(&|_| vec![plan]));
                }
            }
        }
    });
}

#[test]
fn shapes_get_the_kernels_that_suit_them() {
    on_every_path(|device| {
        let kernel = |kernel: &[usize], counts| {
            ConvCase::new(0, Geometry::same(&[48, 48], kernel, counts), Q8, false)
                .check(device, &Kernels::Default)
                .remove(0)
        };
        let dense = kernel(&[3, 3], [1, 32, 32]);
        let family = match device.path() {
            ShaderPath::Native if device.has_matrix_units() => "conv_matrix",
            ShaderPath::Native => "conv_dot",
            // On matrix units, a layer this small may go either way.
            ShaderPath::Wgsl if dense.starts_with("conv_matrix_wgsl") && device.has_matrix_units() => {
                "conv_matrix_wgsl"
            }
            _ => "conv_tiled",
        };
        assert!(dense.starts_with(family), "{dense}");
        let stem = kernel(&[7, 7], [1, 3, 32]);
        assert!(stem.contains("narrow") && !stem.contains("narrow=0"), "{stem}");
        let depthwise = kernel(&[3, 3], [32, 1, 1]);
        assert!(depthwise.starts_with("conv_direct"), "{depthwise}");
    });
}

/// A kernel that sums bytes as floats is exact only up to 2^24.
#[test]
fn long_sums_of_extreme_bytes_are_exact_on_every_kernel() {
    on_every_path(|device| {
        let values = Vec::from_iter((0..2 * 2100).map(|index| if index % 7 == 0 { -127i8 } else { -128 }));
        let x = crate::support::tensor(device, &values, [2, 2100, 1]);
        let sum = (0..2100).map(|index| i32::from(values[index]).pow(2)).sum::<i32>();
        let conv = tensor8::Conv1d::new().output_dtype(tensor8::DType::I32);
        for plan in tensor8::internals::LayerPlan::all(&x, &x, &conv, false).unwrap() {
            assert_eq!(
                x.conv1d(&x, &plan.force(conv.clone())).unwrap().to_vec::<i32>().unwrap(),
                [sum; 4],
                "{plan}"
            );
        }
    });
}

#[test]
fn a_group_of_floats_keeps_its_nan_to_itself() {
    on_every_path(|device| {
        for channels in [1, 3, 4] {
            let x = tensor(
                device,
                &[vec![f32::NAN; channels], vec![2.0; channels]].concat(),
                [1, 2 * channels, 1, 1],
            );
            let weights = tensor(device, &vec![1.0f32; 8 * channels], [8, channels, 1, 1]);
            let conv = Conv2d::new().groups(2).relu();
            for plan in LayerPlan::all(&x, &weights, &conv, false).unwrap() {
                let y = Host::read(&x.conv2d(&weights, &plan.force(conv.clone())).unwrap());
                assert_close(&y, &[[f64::NAN; 4], [2.0 * channels as f64; 4]].concat(), |_| 0.0, plan);
            }
        }
    });
}

#[test]
fn linear_is_a_product_with_the_transposed_weights() {
    on_every_path(|device| {
        let rng = &mut Rng::with_seed(0);
        for (leading, inputs, outputs) in
            [(vec![], 5, 3), (vec![1], 64, 32), (vec![2, 3], 37, 70), (vec![0], 4, 4)]
        {
            for dtype in [I8, F32] {
                let x = Host::random(rng, dtype, &[&leading[..], &[inputs]].concat()).quantized(rng, None);
                let weights = Host::random(rng, dtype, &[outputs, inputs]).quantized(rng, Some(0));
                let bias = Host::random(rng, F32, &[outputs]);
                let y = x
                    .upload(device)
                    .linear(&weights.upload(device), &Linear::new().bias(&bias.upload(device)))
                    .unwrap();
                assert_eq!(y.shape(), [&leading[..], &[outputs]].concat());

                let (rows, filters) = (x.reals(), weights.reals());
                let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
                let row = |row| {
                    filters
                        .chunks(inputs)
                        .zip(&bias.values)
                        .map(move |(filter, bias)| dot(row, filter) + bias)
                };
                assert_close(
                    &Host::read(&y),
                    &rows.chunks(inputs).flat_map(row).collect::<Vec<_>>(),
                    |_| 1e-4,
                    format_args!("{x:?}"),
                );
            }
        }
    });
}
