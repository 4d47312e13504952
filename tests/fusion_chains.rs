//! Elementwise chains, and the views that kernels read in place.

use std::{sync::mpsc, thread, time::Duration};

use fastrand::Rng;
use tensor8::{
    Addition, Attention, Conv2d,
    DType::{self, F32, I8},
    Device, Norm, Pairing, Program, Quant, Result, Rotary, Tensor, internals,
};

use crate::support::{
    full,
    fusion::{check, random},
    on_both_wgsl_paths, on_cramped_devices, on_every_path, seeds, specialized_on_every_path, tensor,
};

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

/// A driver that cannot fold the interpreter away may take hours.
#[test]
fn the_longest_formula_is_specialized_in_time() {
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        specialized_on_every_path(|device| {
            let x = tensor(device, &[0.0f32, 1.0, -2.0], [3]);
            let chain = |[x]: [Tensor; 1]| (0..6).try_fold(x, |y, _| y.mul(2.0)?.add(1.0));
            let program = Program::trace([x.spec()], chain).unwrap();
            assert_eq!(internals::operations(&program).len(), 1);
            assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [63.0, 127.0, -65.0]);
        });
        done.send(()).unwrap();
    });
    wait.recv_timeout(Duration::from_secs(300)).unwrap();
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
