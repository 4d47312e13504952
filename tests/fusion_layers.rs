//! What joins a convolution or a matrix product.

use tensor8::{
    Addition, Axes, Conv2d, ConvAlgorithm,
    DType::{self, F32, I8, U8},
    Device, Linear, Pool2d, Program, Quant, Result, Tensor,
    internals::LayerPlan,
};

use crate::support::{
    full,
    fusion::{check, kernels, random},
    on_both_wgsl_paths, on_cramped_devices, on_every_path, specialized_on_every_path, tensor,
};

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
