//! Dynamic quantization, and the kernels that find its range.

use tensor8::{
    DType::{F32, I8, U8},
    Device, Linear, Norm, Pool2d, Quant, Result, Tensor,
    internals::LayerPlan,
};

use crate::support::{
    Host, assert_same, full,
    fusion::{check, random},
    on_cramped_devices, on_every_path, tensor,
};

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
