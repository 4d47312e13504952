//! What the host pays: for a direct call, and for moving a large tensor.

use std::time::Instant;

use anyhow::Result;
use tensor8::{Conv2d, Device, DeviceBuilder, Quant, Tensor};

use crate::{
    Args,
    timing::{Report, Row, median},
};

const TRANSFER_BYTES: usize = 100_000_000;
/// The calls in one sample. They fill whole batches, so the sample includes encoding and submitting them.
const CALLS: u32 = 512;
const SAMPLES: usize = 41;

pub fn run(builder: &DeviceBuilder, args: &Args, report: &mut Report) {
    type Measure = fn(&Device, &mut Report) -> Result<()>;
    for (name, measure) in [("host_conv_call", direct_call as Measure), ("host_transfer", transfers)] {
        if args.kernels.is_none() && args.selects(name) {
            report.attempt(name, |report| measure(&builder.open()?, report));
        }
    }
}

fn row<'a>(case: &'a str, dtype: &'a str, bytes: usize) -> Row<'a> {
    Row { kernel: None, case, batch: 1, dtype, operations: 0, bytes }
}

/// The time until a call returns, for a chain of layers so small that the device keeps up.
fn direct_call(device: &Device, report: &mut Report) -> Result<()> {
    let quant = Quant::i8(0.05, 0);
    let x = crate::random_floats(device, &[1, 64, 14, 14])?.quantize(quant.clone())?;
    let weights = crate::random_floats(device, &[64, 64, 3, 3])?.quantize_per_channel()?;
    let conv = Conv2d::new().padding(1).bias(&crate::random_floats(device, &[64])?).relu().output(quant);
    let sample = |_| {
        let start = Instant::now();
        (0..CALLS).try_fold(x.clone(), |x, _| x.conv2d(&weights, &conv))?;
        device.flush()?;
        let microseconds = start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS);
        device.synchronize().map(|()| microseconds)
    };
    let samples = (0..SAMPLES).map(sample).collect::<tensor8::Result<_>>()?;
    report.write(device.path(), &row("host_conv_call", "int8", 0), median(samples), "")
}

fn transfers(device: &Device, report: &mut Report) -> Result<()> {
    let count = TRANSFER_BYTES / size_of::<f32>();
    let kept = std::cell::RefCell::new(vec![1.0f32; count]);
    let upload = || Tensor::from_slice(device, &kept.borrow(), [count]);
    let (x, row) = (upload()?, |case| row(case, "f32", TRANSFER_BYTES));
    report
        .time_on_host(device, &row("host_transfer_upload"), || upload().and_then(|_| device.synchronize()))?;
    report.time_on_host(device, &row("host_transfer_to_vec"), || x.to_vec::<f32>().map(drop))?;
    report.time_on_host(device, &row("host_transfer_read_into"), || x.read_into(&mut kept.borrow_mut()))
}
