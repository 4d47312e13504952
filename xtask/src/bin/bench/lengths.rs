//! A text encoder that is called at many lengths, against the same at one length.

use std::{ops::Range, path::Path, time::Instant};

use anyhow::Result;
use tensor8::{Device, Tensor, onnx::Model};

use crate::timing::{Report, Row, median};

const LENGTHS: Range<usize> = 8..208;
const ROUNDS: usize = 3;

/// Every input of the model must be a batch of rows of integers, such as tokens and their mask.
pub fn run(device: &Device, file: &Path, report: &mut Report) -> Result<()> {
    let model = Model::load(device, file)?;
    let host_to_host = |length: usize| {
        let ones = Tensor::from_slice(device, &vec![1i32; length], [1, length])?;
        model.run(model.inputs().iter().map(|port| (&port.name, &ones)))?[0].to_vec::<f32>().map(drop)
    };
    // The mean microseconds of a call.
    let round = |length_of: fn(usize) -> usize| {
        let start = Instant::now();
        LENGTHS.map(length_of).try_for_each(host_to_host)?;
        anyhow::Ok(start.elapsed().as_secs_f64() * 1e6 / LENGTHS.len() as f64)
    };
    let mut time = |case: &str, rounds: usize, length_of: fn(usize) -> usize| {
        let microseconds = median((0..rounds).map(|_| round(length_of)).collect::<Result<_>>()?);
        device.settle();
        let row = Row { kernel: None, case, batch: 1, dtype: "", operations: 0, bytes: 0 };
        report.write(device.path(), &row, microseconds, &format!("{} bytes", device.allocated_bytes()))
    };
    let mean = |_| LENGTHS.start.midpoint(LENGTHS.end);
    host_to_host(mean(0))?;
    device.settle();
    time("length_fixed", ROUNDS, mean)?;
    time("length_new", 1, |length| length)?;
    time("length_seen", ROUNDS, |length| length)
}
