//! Permute, slice, broadcast, concat, gather and pad.

use fastrand::Rng;
use tensor8::{
    DType::{Bool, F16, F32, I8, I32, U8},
    Padding, Quant, Tensor,
};

use crate::{
    reference::{index_of, positions},
    support::{Host, assert_error, assert_same, device, on_both_wgsl_paths, seeds, tensor},
};

/// Runs `case` on random tensors of every type and layout. It returns its result, and for a position in that
/// the position in the source, which if outside stands for the real 0.
fn check<F: Fn(&[usize]) -> Vec<isize>>(case: impl Fn(&mut Rng, &Tensor) -> (Tensor, Vec<usize>, F)) {
    on_both_wgsl_paths(|device| {
        for seed in seeds(60) {
            let rng = &mut Rng::with_seed(seed);
            let shape: Vec<usize> =
                (0..rng.usize(1..6)).map(|_| [1, 2, 3, 4, 7, 16][rng.usize(..6)]).collect();
            let x = Host::random(rng, [F32, F16, I8, U8, I32, Bool][seed as usize % 6], &shape)
                .quantized(rng, None);
            let uploaded = x.upload_either(device, rng);
            let (y, expected_shape, source) = case(rng, &uploaded);
            assert_eq!(
                (y.shape(), y.dtype(), y.quant().is_some()),
                (&expected_shape[..], x.dtype, x.quant.is_some()),
                "seed {seed}: {x:?}"
            );
            let zero = x.quant_or_identity().zero_points[0].into();
            let expected: Vec<f64> = positions(y.shape())
                .map(|at| index_of(source(&at), &shape).map_or(zero, |index| x.values[index]))
                .collect();
            assert_same(&Host::read(&y), &expected, format_args!("seed {seed}: {x:?}"));
        }
    });
}

fn signed(at: &[usize]) -> Vec<isize> {
    at.iter().map(|&at| at as isize).collect()
}

/// `list` with the entry at `axis` replaced.
fn with<T: Clone>(list: &[T], axis: usize, entries: &[T]) -> Vec<T> {
    [&list[..axis], entries, &list[axis + 1..]].concat()
}

#[test]
fn permute() {
    check(|rng, x| {
        let mut order: Vec<usize> = (0..x.shape().len()).collect();
        rng.shuffle(&mut order);
        let (y, shape) =
            (x.permute(signed(&order)).unwrap(), order.iter().map(|&axis| x.shape()[axis]).collect());
        (y, shape, move |at: &[usize]| {
            (0..at.len())
                .map(|axis| at[order.iter().position(|&own| own == axis).unwrap()] as isize)
                .collect()
        })
    });
}

#[test]
fn slice() {
    check(|rng, x| {
        let axis = rng.usize(..x.shape().len());
        let end = rng.isize(0..=x.shape()[axis] as isize).max(rng.isize(0..=x.shape()[axis] as isize));
        let (start, step) = (rng.isize(0..=end / 2), [1, 1, 2, 3, -1, -2][rng.usize(..6)]);
        let mut picked: Vec<isize> = (start..end).collect();
        if step < 0 {
            picked.reverse();
        }
        let picked: Vec<isize> = picked.into_iter().step_by(isize::unsigned_abs(step)).collect();
        let (y, shape) =
            (x.slice_step(axis as isize, start..end, step).unwrap(), with(x.shape(), axis, &[picked.len()]));
        (y, shape, move |at: &[usize]| with(&signed(at), axis, &[picked[at[axis]]]))
    });
}

#[test]
fn broadcast() {
    check(|rng, x| {
        let (own, extra) = (x.shape().to_vec(), rng.usize(..2));
        let shape: Vec<usize> = [&[1][..extra], &own]
            .concat()
            .into_iter()
            .map(|size| if size == 1 { rng.usize(1..6) } else { size })
            .collect();
        (x.broadcast_to(&shape).unwrap(), shape, move |at: &[usize]| {
            at[extra..].iter().zip(&own).map(|(at, size)| (at % size) as isize).collect()
        })
    });
}

#[test]
fn concat() {
    check(|rng, x| {
        let axis = rng.usize(..x.shape().len());
        let size = x.shape()[axis] as isize;
        let ranges: Vec<_> =
            (0..rng.usize(1..8)).map(|_| rng.isize(0..=size) * rng.isize(0..2)..size).collect();
        let parts: Vec<Tensor> =
            ranges.iter().map(|range| x.slice(axis as isize, range.clone()).unwrap()).collect();
        let picked: Vec<isize> = ranges.into_iter().flatten().collect();
        let (y, shape) =
            (Tensor::concat(&parts, axis as isize).unwrap(), with(x.shape(), axis, &[picked.len()]));
        (y, shape, move |at: &[usize]| with(&signed(at), axis, &[picked[at[axis]]]))
    });
}

#[test]
fn gather_keeps_wild_indices_within_the_tensor() {
    check(|rng, x| {
        let (axis, counts) =
            (rng.usize(..x.shape().len()), [vec![], vec![5], vec![5], vec![2, 3]][rng.usize(..4)].clone());
        let size = x.shape()[axis] as i32;
        let indices: Vec<i32> = positions(&counts)
            .map(|_| [rng.i32(-size..size), rng.i32(-size..size), i32::MAX, i32::MIN][rng.usize(..4)])
            .collect();
        let (y, shape) = (
            x.gather(axis as isize, &tensor(x.device(), &indices, &counts)).unwrap(),
            with(x.shape(), axis, &counts),
        );
        (y, shape, move |at: &[usize]| {
            let (at, rest) = (signed(at), axis + counts.len());
            let index = indices[index_of(at[axis..rest].to_vec(), &counts).unwrap()].clamp(-size, size - 1);
            [&at[..axis], &[index.rem_euclid(size) as isize], &at[rest..]].concat()
        })
    });
}

#[test]
fn pad() {
    check(|rng, x| {
        let (sizes, padding) = (
            signed(x.shape()),
            [Padding::Constant(0.0), Padding::Edge, Padding::Reflect, Padding::Wrap][rng.usize(..4)],
        );
        let amounts: Vec<_> = sizes
            .iter()
            .map(|_| if rng.bool() { (0, 0) } else { (rng.usize(..5), rng.usize(..3)) })
            .collect();
        let shape =
            x.shape().iter().zip(&amounts).map(|(size, (before, after))| before + size + after).collect();
        let inside = move |mut at: isize, size: isize| {
            while !(0..size).contains(&at) {
                at = match padding {
                    Padding::Constant(_) => break,
                    Padding::Wrap => at - size * at.signum(),
                    Padding::Reflect if size > 1 => {
                        if at < 0 {
                            -at
                        } else {
                            2 * (size - 1) - at
                        }
                    }
                    _ => at - at.signum(),
                };
            }
            at
        };
        (x.pad(&amounts, padding).unwrap(), shape, move |at: &[usize]| {
            (0..at.len())
                .map(|axis| inside(at[axis] as isize - amounts[axis].0 as isize, sizes[axis]))
                .collect()
        })
    });
}

#[test]
fn scales_follow_their_axis_or_give_way_to_floats() {
    let x = tensor(device(), &[1i8, 2, 3, 4], [2, 2])
        .with_quant(Quant::per_axis(I8, 0, &[1.0, 10.0], &[0, 0]))
        .unwrap();
    let reals =
        |y: Tensor| (y.quant().map(|quant| quant.axis()), y.dequantize().unwrap().to_vec::<f32>().unwrap());
    assert_eq!(reals(x.transpose(0, 1).unwrap()), (Some(Some(1)), vec![1.0, 30.0, 2.0, 40.0]));
    assert_eq!(reals(x.slice(1, 1..).unwrap()), (Some(Some(0)), vec![2.0, 40.0]));
    assert_eq!(reals(x.slice(0, 1..).unwrap()), (None, vec![30.0, 40.0]));
    let [a, b] =
        [1.0, 2.0].map(|scale| tensor(device(), &[3i8], [1]).with_quant(Quant::i8(scale, 0)).unwrap());
    assert_eq!(reals(Tensor::concat([&a, &b], 0).unwrap()), (None, vec![3.0, 6.0]));
    assert_eq!(reals(b.pad([(1, 0)], Padding::Constant(8.0)).unwrap()), (Some(None), vec![8.0, 6.0]));
}

#[test]
fn a_slice_does_not_stand_in_for_the_whole() {
    let whole = tensor(device(), &[1i8, 2, 3, 4], [4, 1, 1]);
    let pooled = |x: &Tensor| x.max_pool1d(&tensor8::Pool1d::new(1)).unwrap().to_vec::<i8>().unwrap();
    assert_eq!(pooled(&whole.slice(0, ..1).unwrap()), [1]);
    assert_eq!(pooled(&whole), [1, 2, 3, 4]);
}

#[test]
fn bad_arguments() {
    let x = tensor(device(), &[0.0f32; 6], [2, 3]);
    assert_error(x.permute([0, 0]), "permute", &["[0, 0]", "[2, 3]"]);
    assert_error(x.transpose(0, 2), "transpose", &["axis 2"]);
    assert_error(x.slice(1, 1..4), "slice", &["1..4", "[2, 3]"]);
    assert_error(x.slice(1, ..=isize::MAX), "slice", &["[2, 3]"]);
    assert_error(x.slice_step(1, .., 0), "slice_step", &["step is 0"]);
    assert_error(x.broadcast_to([2, 6]), "broadcast_to", &["[2, 3]", "[2, 6]"]);
    assert_error(Tensor::concat([], 0), "concat", &["no tensor"]);
    assert_error(
        Tensor::concat([&x, &x.transpose(0, 1).unwrap()], 0),
        "concat",
        &["part 1", "[3, 2]", "[2, 3]"],
    );
    assert_error(x.gather(0, &x), "gather", &["i32", "f32"]);
    assert_error(x.slice(0, ..0).unwrap().gather(0, &tensor(device(), &[0], [1])), "gather", &["[0, 3]"]);
    assert_error(x.pad([(1, 1)], Padding::Edge), "pad", &["1 pairs", "2 axes"]);
    assert_error(x.pad([(usize::MAX, 1), (0, 0)], Padding::Edge), "pad", &["limit"]);
}
