//! Averages, resizes and norms that take in the quantization after them.

use fastrand::Rng;
use tensor8::{
    Axes,
    DType::{F32, I8, U8},
    Device, Interpolation, Norm, Pool1d, Pool2d, Quant, Resize, Tensor,
};

use crate::support::{
    CRAMPED_BYTES, Host, HostQuant,
    fusion::{check, random},
    on_both_wgsl_paths, on_cramped_devices,
};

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
