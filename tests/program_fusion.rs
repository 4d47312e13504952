//! Fused programs, unfused ones and direct calls give the same bytes.

use fastrand::Rng;
use tensor8::{
    Addition, Attention, Axes, Conv2d, ConvAlgorithm,
    DType::{self, F32, I8, U8},
    Device, Interpolation, Linear, Norm, Pairing, Pool1d, Pool2d, Program, Quant, Resize, Result, Rotary,
    Tensor,
    internals::{self, LayerPlan},
};

use crate::support::{
    CRAMPED_BYTES, Host, HostQuant, assert_same, full, on_both_wgsl_paths, on_cramped_devices, on_every_path,
    seeds, specialized_on_every_path, tensor,
};

fn random(device: &Device, seed: u64, dtype: DType, shape: &[usize]) -> Tensor {
    let rng = &mut Rng::with_seed(seed);
    Host::random(rng, dtype, shape).quantized(rng, None).upload(device)
}

/// Returns the operations of the fused program's dispatches.
fn check(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Vec<String> {
    let expected = Host::read(&function(x).unwrap());
    assert!(expected.iter().any(|value| *value != expected[0]), "the case tells nothing apart");
    let programs = [false, true]
        .map(|fuse| Program::builder().fuse(fuse).trace(&[x.spec()], |inputs| function(&inputs[0])).unwrap());
    for program in &programs {
        let y = program.run([x]).unwrap();
        assert_same(&Host::read(&y), &expected, format_args!("{program:?} ending in {:?}", y.kernel()));
    }
    internals::operations(&programs[1])
}

/// The default kernel, then others in turn: all in a full run. Each is also split, and explicit.
fn kernels(x: &Tensor, weights: &Tensor, conv: &Conv2d, turn: usize) -> Vec<Conv2d> {
    let plans = LayerPlan::all(x, weights, conv, false).unwrap();
    let plans: Vec<_> = if full() { plans } else { vec![plans[turn % plans.len()]] };
    let forced = plans.iter().copied().chain([plans[0].split(2)]).map(|plan| plan.force(conv.clone()));
    forced.chain(full().then(|| conv.clone().algorithm(ConvAlgorithm::Im2col))).collect()
}

#[test]
fn a_cast_to_f16_inside_a_chain_rounds() {
    let test = |device: &Device| {
        let x = tensor(device, &[2049.0f32, 2051.0, 1.0001, -0.3], [4]);
        let program = Program::trace([x.spec()], |[x]| x.cast(DType::F16)?.cast(F32)?.add(1.0)).unwrap();
        assert_eq!(internals::operations(&program).len(), 1);
        assert_eq!(
            program.run([&x]).unwrap().to_vec::<f32>().unwrap(),
            [2049.0, 2053.0, 2.0, 1.0 - 1229.0 / 4096.0]
        );
    };
    on_every_path(test);
    specialized_on_every_path(test);
}

#[test]
fn a_q8_residual_rounds_the_convolution_first() {
    on_every_path(|device| {
        let (x, weights) = (
            random(device, 0, U8, &[2, 21, 5, 7]),
            random(device, 1, F32, &[21, 21, 3, 3]).quantize_per_channel().unwrap(),
        );
        let conv = Conv2d::new().padding(1).output(Quant::i8(0.3, -7));
        let sum = Addition::new().output(Quant::u8(0.2, 99));
        for conv in kernels(&x, &weights, &conv, 2).into_iter().chain([conv.algorithm(ConvAlgorithm::Im2col)])
        {
            let operations =
                check(&x, |x| x.add_with(&x.conv2d(&weights, &conv)?.clamp(-20.0, 9.0)?, &sum)?.relu());
            assert!(
                operations.iter().all(|operation| operation == "conv2d + clamp + add + relu"),
                "{operations:?}"
            );
        }
    });
}

#[test]
fn bias_activation_and_quantization_round_as_they_would_apart() {
    on_every_path(|device| {
        for (turn, dtype) in [(1, I8), (4, F32)] {
            let (x, weights) = (
                random(device, 0, dtype, &[2, 12, 5, 7]),
                random(device, 1, F32, &[12, 12, 3, 3]).quantize_per_channel().unwrap(),
            );
            let bias = random(device, 2, F32, &[12, 1, 1]);
            for conv in kernels(&x, &weights, &Conv2d::new().padding(1), turn) {
                let layer = |x: &Tensor| x.conv2d(&weights, &conv)?.add(&bias)?.clamp(-9.0, 30.0);
                assert_eq!(
                    check(&x, |x| layer(x)?.quantize(Quant::u8(0.17, 60))).last().unwrap(),
                    "conv2d + add + clamp + quantize"
                );
                assert_eq!(
                    check(&x, |x| layer(x)?.add(&x.dequantize()?)?.relu()).last().unwrap(),
                    "conv2d + add + clamp + add + relu"
                );
            }
        }
    });
}

/// Sums that are multiples of a half of the scale are ties, or within an ULP of one.
#[test]
fn a_fused_quantization_settles_ties_as_ieee_does() {
    on_every_path(|device| {
        let values: Vec<i8> =
            (0..256 * 16).map(|index| if index % 16 == 0 { (index / 16) as i8 } else { 0 }).collect();
        let weights = tensor(device, &[1i8; 16 * 16], [16, 16]);
        for scale in [0.1f32, 0.37, 3.0, 1e-33] {
            let x = tensor(device, &values, [256, 16]).with_quant(Quant::i8(scale * 1.5, 0)).unwrap();
            assert_eq!(
                check(&x, |x| x.linear(&weights, &Linear::new())?.quantize(Quant::i8(scale * 3.0, 1))),
                ["linear + quantize"]
            );
        }
    });
}

#[test]
fn an_elementwise_chain_is_one_dispatch() {
    let case = |device: &Device| {
        let (x, gain) = (random(device, 0, I8, &[3, 10, 9]), random(device, 1, F32, &[10, 1]));
        let operations = check(&x, |x| {
            let y = x.mul(&gain)?.add(0.3)?;
            y.mul(&y.sigmoid()?)?
                .cast(DType::F16)?
                .quantize(Quant::u8(0.01, 40))?
                .map_q8(Quant::i8(0.02, 0), f32::sin)
        });
        assert_eq!(operations, ["mul + add + sigmoid + mul + cast + quantize + map_q8"]);
    };
    on_both_wgsl_paths(case);
    if full() {
        specialized_on_every_path(case);
    }
}

#[test]
fn a_small_resnet_needs_a_dispatch_a_layer() {
    let case = |device: &Device| {
        let weights =
            |seed, shape: &[usize]| random(device, seed, F32, shape).quantize_per_channel().unwrap();
        let (stem, first, second, head) = (
            weights(1, &[16, 3, 3, 3]),
            weights(2, &[16, 16, 3, 3]),
            weights(3, &[16, 16, 1, 1]),
            weights(4, &[12, 16]),
        );
        let operations = check(&random(device, 0, F32, &[2, 3, 16, 16]), |x| {
            let x = x
                .mul(0.5)?
                .quantize(Quant::i8(0.01, 3))?
                .conv2d(&stem, &Conv2d::new().relu().output(Quant::u8(0.05, 0)))?
                .max_pool2d(&Pool2d::new(2))?;
            let _unused = x.softmax(1)?;
            let y = x.conv2d(&first, &Conv2d::new().padding(1).output(Quant::i8(1.0, -100)))?.relu()?;
            let y = y
                .conv2d(&second, &Conv2d::new().output(Quant::i8(4.0, 0)))?
                .add_with(&x, &Addition::new().relu().output(Quant::u8(2.0, 0)))?;
            y.mean([2, 3])?.quantize(Quant::u8(2.0, 0))?.linear(&head, &Linear::new())
        });
        assert_eq!(
            operations,
            [
                "mul + quantize",
                "conv2d",
                "max_pool2d",
                "conv2d + relu",
                "conv2d + add",
                "mean + quantize",
                "linear"
            ]
        );
    };
    on_every_path(case);
    if full() {
        specialized_on_every_path(case);
    }
}

#[test]
fn attention_cancels_its_transposes() {
    on_both_wgsl_paths(|device| {
        let (weights, mask) = (random(device, 1, F32, &[16, 16]), random(device, 2, F32, &[8]));
        let operations = check(&random(device, 0, F32, &[2, 8, 16]), |x| {
            let keys = x.matmul(&weights)?.layer_norm(&Norm::new())?;
            x.matmul(&keys.transpose(1, 2)?)?.div(4.0)?.add(&mask.dequantize()?.exp()?)?.softmax(-1)
        });
        assert_eq!(operations, ["matmul", "layer_norm", "matmul", "div + add", "softmax"]);
    });
}

#[test]
fn attention_reads_its_heads_from_slices_of_one_projection() {
    let attend = |x: &Tensor| {
        let heads =
            |part: isize| x.slice(-1, 16 * part..16 * (part + 1))?.reshape([2, 70, 2, 8])?.transpose(1, 2);
        heads(0)?.attention(&heads(1)?, &heads(2)?, &Attention::new())?.transpose(1, 2)
    };
    on_every_path(|device| assert_eq!(check(&random(device, 0, F32, &[2, 70, 48]), attend), ["attention"]));
    on_cramped_devices(|device| drop(check(&random(device, 0, F32, &[2, 70, 48]), attend)));
}

#[test]
fn a_formula_reads_its_operands_through_their_views() {
    type Case = fn(&Tensor) -> Result<Tensor>;
    let cases: [Case; 4] = [
        // A gate, whose halves start at no multiple of four.
        |x| x.slice(-1, 1..6)?.mul(&x.slice(-1, 6..11)?.sigmoid()?),
        |x| {
            x.transpose(1, 2)?.slice_step(-1, .., -2)?.sub(&x.slice(2, ..1)?.transpose(1, 2)?.slice(-1, 6..)?)
        },
        // One axis becomes two, which are walked in opposite directions.
        |x| x.slice(-1, 2..)?.reshape([2, 5, 40, 2, 5])?.slice_step(-2, .., -1)?.mul(3.0),
        |x| x.slice(0, 1..)?.broadcast_to([3, 2, 5, 40, 12])?.sub(x),
    ];
    for (case, dtype) in cases.iter().flat_map(|case| [(case, F32), (case, I8)]) {
        on_every_path(|device| {
            let operations = check(&random(device, 0, dtype, &[2, 5, 40, 12]), case);
            assert_eq!(operations.len(), 1, "{dtype}: {operations:?}");
        });
        on_cramped_devices(|device| drop(check(&random(device, 0, dtype, &[2, 5, 40, 12]), case)));
    }
}

#[test]
fn a_formula_on_some_channels_stays_channels_last() {
    on_both_wgsl_paths(|device| {
        let weights = |inputs: usize| random(device, 1, F32, &[8, inputs, 1, 1]);
        let (first, second) = (weights(3), weights(4));
        let operations = check(&random(device, 0, F32, &[2, 3, 5, 6]), |x| {
            let y = x.conv2d(&first, &Conv2d::new())?;
            y.slice(1, ..4)?.mul(&y.slice(1, 4..)?)?.conv2d(&second, &Conv2d::new())
        });
        assert!(operations.ends_with(&["conv2d", "mul", "conv2d"].map(String::from)), "{operations:?}");
    });
}

#[test]
fn rotations_of_the_same_positions_share_their_tables() {
    for pairing in [Pairing::Halves, Pairing::Neighbours] {
        on_both_wgsl_paths(|device| {
            let rotary = Rotary::new(device, &[1.0, 0.3, 0.1, 0.03], 9, pairing).unwrap();
            let x = random(device, 0, F32, &[5, 2, 8]);
            let dispatches = |layers: usize| {
                let operations = check(&x, |x| {
                    let positions = x.argmax(-1)?.slice(1, ..1)?;
                    (0..layers).try_fold(x.clone(), |x, _| x.rotary(&rotary, &positions))
                });
                operations.len()
            };
            assert_eq!(dispatches(3), dispatches(1) + 2);
        });
    }
}

/// As in a decoder, where the residual of one row has the shape of a bias.
#[test]
fn a_one_row_residual_takes_no_dispatch_of_its_own() {
    on_every_path(|device| {
        for rows in [1, 2] {
            let weights = random(device, 1, F32, &[16, 16]);
            let operations = check(&random(device, 0, F32, &[rows, 16]), |x| x.matmul(&weights)?.add(x));
            assert_eq!(operations, ["matmul + add"]);
        }
    });
}

#[test]
fn a_dynamic_layer_matches_one_with_constant_scales() {
    on_every_path(|device| {
        let weights = random(device, 1, F32, &[21, 40]).quantize_per_channel().unwrap();
        let linear = Linear::new().bias(&random(device, 2, F32, &[21]));
        for rows in [1, 103, 300] {
            let x = random(device, 0, F32, &[rows, 40]).add(0.7).unwrap();
            let layer = |x: &Tensor| x.quantize_dynamic(U8)?.linear(&weights, &linear);
            check(&x, layer);

            let bounds = [x.min([0, 1]), x.max([0, 1])].map(|bound| Host::read(&bound.unwrap())[0] as f32);
            let known = x.quantize(Quant::from_range(U8, bounds[0], bounds[1]).unwrap()).unwrap();
            let expected = Host::read(&known.linear(&weights, &linear).unwrap());
            assert_same(&Host::read(&layer(&x).unwrap()), &expected, rows);
        }
    });
}

/// Only the SPIR-V kernel on matrix units finds one. The bias puts the largest result in the last column.
#[test]
fn a_product_finds_its_range_at_every_tile_edge() {
    on_every_path(|device| {
        let plans = |a: &Tensor, b: &Tensor| LayerPlan::all_for_product(a, b).unwrap();
        let count = plans(&random(device, 0, U8, &[1, 48]), &random(device, 0, I8, &[48, 4])).len();
        for turn in (0..count).step_by(if full() { 1 } else { 5 }) {
            for [rows, columns] in [[1, 4], [131, 132], [9, 7]] {
                let bias =
                    tensor(device, &Vec::from_iter((0..columns).map(|at| (at * at) as f32)), [columns]);
                let (x, weights) =
                    (random(device, 0, U8, &[rows, 48]), random(device, 1, F32, &[48, columns]));
                let weights = weights.quantize(Quant::i8(0.02, turn as i8 % 2)).unwrap();
                let plan = plans(&x, &weights)[turn];
                let linear = plan.force_product(Linear::new().bias(&bias));
                let operations =
                    check(&x, |x| x.matmul_with(&weights, &linear)?.quantize_dynamic(U8)?.dequantize());
                let measures = plan.to_string().starts_with("matrix") && columns % 4 == 0;
                let dispatches =
                    operations.iter().filter(|operation| *operation == "quantize_dynamic").count();
                assert_eq!(dispatches == 1, measures, "{plan}: {operations:?}");
            }
        }
    });
}

#[test]
fn a_dynamic_quantization_takes_its_range_from_the_kernel_before_it() {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let dispatches = |device: &Device, shape: &[usize], function: Function| {
        let x = random(device, 0, F32, shape);
        let operations = check(&x, |x| function(x)?.quantize_dynamic(U8)?.dequantize());
        operations.iter().filter(|operation| *operation == "quantize_dynamic").count()
    };
    on_every_path(|device| {
        // A clear, the range and the quantization.
        assert_eq!(dispatches(device, &[5, 12], |x| Ok(x.clone())), 3);
        assert_eq!(dispatches(device, &[5, 12], |x| x.mul(x)?.slice(1, ..3)), 3, "a slice has its own range");
        assert_eq!(dispatches(device, &[5, 13], |x| x.softmax(-1)), 3, "these rows are not whole quads");
        for shape in [[1, 3], [7, 9], [70, 64]] {
            assert_eq!(dispatches(device, &shape, |x| x.mul(3.0)?.exp()?.transpose(0, 1)), 1);
            assert_eq!(dispatches(device, &shape, |x| x.add(&x.slice(0, ..1)?)?.sub(9.0)), 1);
        }
        assert_eq!(dispatches(device, &[37, 44], |x| x.layer_norm(&Norm::new())), 1);
        assert_eq!(dispatches(device, &[3, 1028], |x| x.log_softmax(-1)), 1);
        // The padding of a pixel is no part of the range, once the result is row-major again.
        dispatches(device, &[2, 5, 3, 3], |x| x.max_pool2d(&Pool2d::new([1, 1]))?.add(7.0)?.reshape([90]));
    });
    on_cramped_devices(|device| assert!(dispatches(device, &[70, 64], Tensor::exp) > 3));
}

/// SiLU as a QDQ model spells it, with a quantization after each step.
fn silu(x: &Tensor) -> Result<Tensor> {
    let gate = x.map_q8(Quant::u8(1.0 / 255.0, 0), |x| 1.0 / (1.0 + (-x).exp()))?;
    x.mul(&gate)?.quantize(Quant::u8(0.05, 9))
}

#[test]
fn an_activation_between_q8_stages_becomes_the_convolutions_table() {
    let case = |device: &Device| {
        let (x, weights) = (
            random(device, 0, U8, &[2, 21, 5, 7]),
            random(device, 1, F32, &[21, 21, 3, 3]).quantize_per_channel().unwrap(),
        );
        let conv = Conv2d::new().padding(1).output(Quant::i8(0.1, -7));
        for conv in kernels(&x, &weights, &conv, 3).into_iter().chain([conv.algorithm(ConvAlgorithm::Im2col)])
        {
            let operations = check(&x, |x| silu(&x.conv2d(&weights, &conv)?));
            assert!(operations.iter().all(|one| one == "conv2d + map_q8 + mul + quantize"), "{operations:?}");
        }
        let depthwise = random(device, 2, F32, &[21, 1, 3, 3]).quantize_per_channel().unwrap();
        let layer =
            |x: &Tensor| x.conv2d(&depthwise, &Conv2d::new().groups(21))?.quantize(Quant::i8(0.07, 3));
        assert_eq!(
            check(&x, |x| silu(&layer(x)?)).last().unwrap(),
            "conv2d + quantize + map_q8 + mul + quantize"
        );
    };
    on_every_path(case);
    on_cramped_devices(case);
    if full() {
        specialized_on_every_path(case);
    }
}

/// A QDQ model adds a product's bias as a Q8 tensor of its own, and GELU adds a Q8 scalar.
#[test]
fn a_q8_bias_and_the_activation_after_it_join_a_product() {
    let case = |device: &Device| {
        let (weights, bias, one) =
            (random(device, 1, I8, &[40, 70]), random(device, 2, U8, &[70]), random(device, 3, I8, &[]));
        let sum = |scale: f32| Addition::new().output(Quant::i8(scale, 5));
        let operations = check(&random(device, 0, I8, &[3, 100, 40]), |x| {
            let y = x.matmul_with(&weights, &Linear::new().output(Quant::u8(0.4, 120)))?;
            let y = bias.add_with(&y, &sum(0.4))?;
            y.mul(0.1)?
                .quantize(Quant::i8(0.04, 0))?
                .add_with(&one, &sum(0.07))?
                .mul(&y)?
                .quantize(Quant::i8(2.0, 0))
        });
        assert!(
            operations.iter().all(|one| one == "matmul + add + mul + quantize + add + mul + quantize"),
            "{operations:?}"
        );
    };
    on_every_path(case);
    on_cramped_devices(case);
}

/// As ConvNeXt's scaled residual. The first operand holds every byte, and meets every byte of the second.
#[test]
fn a_q8_addition_joins_the_chain_before_it() {
    let case = |device: &Device| {
        let rng = &mut Rng::with_seed(0);
        let all = Vec::from_iter(i8::MIN..=i8::MAX);
        let x = tensor(device, &all.repeat(256), [256, 256]).with_quant(Quant::i8(0.25, -3)).unwrap();
        // Powers of two make ties.
        let drawn = seeds(4).map(|_| [(); 2].map(|()| (rng.f32() * 8.0 - 6.0).exp2()));
        for (turn, [other, result]) in
            [[0.5, 1.0], [1e-6, 0.3], [900.0, 2e-3]].into_iter().chain(drawn).enumerate()
        {
            let column = tensor(device, &Vec::from_iter(0..=u8::MAX), [256, 1]);
            let column = column.with_quant(Quant::u8(other, 200)).unwrap();
            let sum = match turn % 2 {
                0 => Addition::new().output(Quant::i8(result, 9)),
                _ => Addition::new().relu().output(Quant::u8(result, 31)),
            };
            let operations =
                check(&x, |x| x.mul(0.7)?.quantize(Quant::u8(0.125, 99))?.add_with(&column, &sum));
            assert_eq!(operations, ["mul + quantize + add"]);
        }
    };
    on_both_wgsl_paths(case);
    if full() {
        specialized_on_every_path(case);
    }
}

#[test]
fn a_global_average_writes_bytes() {
    on_both_wgsl_paths(|device| {
        // Channels with and without padding, and pixels around the edges of a team's burst.
        for (channels, pixels) in [(3, 9), (16, 1), (21, 15), (40, 17), (16, 511), (21, 513), (5, 16_385)] {
            let mean = |x: &Tensor, axes: Axes| {
                x.max_pool1d(&Pool1d::new(1))?.mean(axes)?.quantize(Quant::u8(0.004, 128))
            };
            let rng = &mut Rng::with_seed(0);
            let quant = Some(HostQuant::one(I8, 0.01, 3));
            let x = Host { quant, ..Host::random(rng, I8, &[3, channels, pixels]) }.upload(device);
            check(&x, |x| mean(x, 2.into()));
            let operations = check(&x, |x| mean(x, Axes::from(2).keep()));
            let dispatches = operations.iter().filter(|one| *one == "mean + quantize").count();
            assert_eq!(dispatches == 1, channels > 4 && pixels <= 16_384, "{operations:?}");
        }
    });
}

/// Doubling weighs by quarters, so with the input's own scale many results are ties.
#[test]
fn a_resize_writes_bytes() {
    let dispatches = |device: &Device, channels: usize, is_channels_last: bool| {
        let x = random(device, 0, U8, &[2, channels, 9, 7]);
        let operations = check(&x, |x| {
            let x = if is_channels_last { x.max_pool2d(&Pool2d::new(1))? } else { x.clone() };
            let doubled = x.resize([2, channels, 18, 14], &Resize::new(Interpolation::Linear))?;
            doubled.quantize(x.quant().unwrap())
        });
        operations.iter().filter(|operation| *operation == "resize + quantize").count()
    };
    on_both_wgsl_paths(|device| {
        let cases = [(5, false), (3, true), (30, true), (21, true)];
        assert_eq!(cases.map(|(channels, is_last)| dispatches(device, channels, is_last)), [1; 4]);
    });
    on_cramped_devices(|device| _ = dispatches(device, 30, true));
}

#[test]
fn a_norm_reads_and_writes_bytes() {
    let case = |device: &Device| {
        for (dtype, length) in [(I8, 96), (U8, 4), (F32, 260), (I8, 7)] {
            let norm = Norm::new().weight(&random(device, 1, F32, &[length])).bias(&random(
                device,
                2,
                F32,
                &[length],
            ));
            let x = random(device, 0, dtype, &[50, length]);
            let operations = check(&x, |x| x.layer_norm(&norm)?.quantize(Quant::u8(0.03, 100)));
            assert!(
                length == 7 || operations.iter().all(|one| one == "layer_norm + quantize"),
                "{operations:?}"
            );
            assert!(length == 7 || operations.len() == 1 || 50 * length * 4 > CRAMPED_BYTES as usize);
        }
    };
    on_both_wgsl_paths(case);
    on_cramped_devices(case);
}

#[test]
fn zero_points_of_the_weights_take_no_dispatch() {
    on_every_path(|device| {
        let (x, weights) = (random(device, 0, U8, &[2, 21, 5, 7]), random(device, 1, U8, &[10, 21, 3, 3]));
        let plan = LayerPlan::all(&x, &weights, &Conv2d::new(), false).unwrap()[0];
        let conv = plan.force(Conv2d::new().padding(1).output_dtype(DType::I32));
        // The first dispatch makes the input channels-last.
        assert_eq!(check(&x, |x| x.conv2d(&weights, &conv)), ["conv2d"; 2]);
    });
}

#[test]
fn convolutions_write_into_their_concatenation() {
    let copies = |device: &Device, dtype: DType, channels: [usize; 3], shares_last: bool| {
        let x = random(device, 0, dtype, &[2, 8, 5, 7]);
        let conv = Conv2d::new().padding(1);
        let conv = if dtype == I8 { conv.output(Quant::i8(0.3, -7)) } else { conv };
        let weights = channels.map(|channels| random(device, channels as u64, dtype, &[channels, 8, 3, 3]));
        let operations = check(&x, |x| {
            let last = conv.clone().algorithm(ConvAlgorithm::Im2col);
            let parts = [
                x.conv2d(&weights[0], &conv)?.relu()?,
                x.conv2d(&weights[1], &conv)?,
                x.conv2d(&weights[2], &last)?,
            ];
            let y = Tensor::concat(&parts, 1)?;
            if shares_last {
                y.slice(3, ..1)?.add(&parts[2].mean([1, 2, 3])?.reshape([2, 1, 1, 1])?.max([0])?)
            } else {
                Ok(y)
            }
        });
        operations.iter().filter(|operation| *operation == "concat").count()
    };
    on_every_path(|device| {
        assert_eq!([I8, F32].map(|dtype| copies(device, dtype, [4, 24, 7], false)), [0; 2]);
        // A part that another node reads is copied, and so is one that starts within a quad.
        assert_eq!(copies(device, I8, [4, 24, 7], true), 1);
        assert_eq!(copies(device, I8, [4, 6, 7], false), 1);
    });
    on_cramped_devices(|device| _ = copies(device, I8, [4, 24, 7], false));
}

#[test]
fn squeeze_and_excitation_is_one_dispatch_after_the_mean() {
    let is_fused = |device: &Device, [batch, channels, hidden, side]: [usize; 4], weights_type: DType| {
        let x = random(device, 0, U8, &[batch, channels, side, 3]);
        let [first, second] =
            [[hidden, channels, 1, 1], [channels, hidden, 1, 1]].map(|shape| match weights_type {
                I8 => random(device, 1, F32, &shape).quantize_per_channel().unwrap(),
                _ => random(device, 1, weights_type, &shape),
            });
        let [first_bias, second_bias] = [hidden, channels].map(|size| random(device, 2, F32, &[size]));
        let block = |x: &Tensor| {
            let pooled = x.mean(Axes::from([2, 3]).keep())?.quantize(Quant::i8(0.02, 3))?;
            let hidden =
                pooled.conv2d(&first, &Conv2d::new().bias(&first_bias).relu().output(Quant::u8(0.05, 4)))?;
            let gates =
                hidden.conv2d(&second, &Conv2d::new().bias(&second_bias).output(Quant::i8(0.1, -3)))?;
            x.mul(&gates.sigmoid()?.quantize(Quant::u8(1.0 / 255.0, 0))?)?.quantize(Quant::i8(0.011, 5))
        };
        let with_shortcut = |x: &Tensor| block(x)?.add_with(x, &Addition::new().output(Quant::i8(0.05, 0)));
        assert_eq!(check(&x, with_shortcut).last().unwrap(), "add");
        check(&x, block);
        let y = Program::trace([x.spec()], |[x]| block(&x)).unwrap().run([&x]).unwrap();
        y.kernel().unwrap().starts_with("conv_excite")
    };
    let test = |device: &Device| {
        for sizes in [[1, 5, 1, 1], [3, 72, 24, 22], [2, 130, 33, 43], [1, 64, 256, 2]] {
            assert!(is_fused(device, sizes, I8), "{sizes:?}");
        }
        // These do not suit the kernel, and run apart.
        assert!(!is_fused(device, [1, 20, 257, 2], I8) && !is_fused(device, [1, 20, 8, 2], U8));
    };
    on_both_wgsl_paths(test);
    if full() {
        specialized_on_every_path(test);
    }
}
