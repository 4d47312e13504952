//! A few rates by the host's clock, which show a path that is right but slow.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use anyhow::Result;
use tensor8::{Conv2d, DType, Device, Quant, Tensor};

use super::data::random;

/// A batch of calls must take this long for the wait at its end not to matter.
const LONG_ENOUGH: Duration = Duration::from_millis(100);

pub fn report(device: &Device, out: &mut impl Write) -> Result<()> {
    let tensor = |shape: &[usize], dtype| random(device, shape, dtype, 100).map(|(_, tensor)| tensor);
    let q8 = |shape: &[usize]| tensor(shape, DType::I8)?.with_quant(Quant::i8(0.01, 0));
    let mut line = |name: &str, work: usize, unit: &str, call: &dyn Fn() -> tensor8::Result<Tensor>| {
        let seconds = seconds_per_call(device, call)?;
        let rate = work as f64 / seconds / 1e9;
        anyhow::Ok(writeln!(out, "  time  {name:<28} {:.3} ms, {rate:.1} {unit}", seconds * 1e3)?)
    };

    let (weights, conv) = (q8(&[128, 128, 3, 3])?, Conv2d::new().padding(1).output(Quant::i8(0.2, 0)));
    // The output of a convolution, since that has the layout that the next one reads.
    let x = q8(&[8, 128, 28, 28])?.conv2d(&weights, &conv)?;
    line("int8 3x3, 8x128x28x28", 2 * 8 * 28 * 28 * 128 * 128 * 9, "GOP/s", &|| x.conv2d(&weights, &conv))?;
    let matrix = tensor(&[1024, 1024], DType::F32)?;
    line("f32 product, 1024x1024", 2 << 30, "GFLOP/s", &|| matrix.matmul(&matrix))?;
    let rows = tensor(&[4096, 1024], DType::F32)?;
    line("f32 softmax, 4096x1024", 2 * 4 * 4096 * 1024, "GB/s", &|| rows.softmax(-1))
}

/// The first call compiles the kernels, and is not counted.
fn seconds_per_call(device: &Device, call: &dyn Fn() -> tensor8::Result<Tensor>) -> Result<f64> {
    call()?;
    device.synchronize()?;
    let mut calls = 1;
    loop {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call().map(drop))?;
        device.synchronize()?;
        if start.elapsed() >= LONG_ENOUGH {
            return Ok(start.elapsed().as_secs_f64() / f64::from(calls));
        }
        calls *= 2;
    }
}
