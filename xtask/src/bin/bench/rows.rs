//! Reductions, softmax and norms of random `f32`.

use anyhow::{Context as _, Result, bail};
use tensor8::{Device, Norm, Tensor};

use crate::{
    Args,
    timing::{Report, Row},
};

#[derive(serde::Deserialize)]
pub struct Case {
    name: String,
    op: String,
    /// Such as `384x512x512`.
    shape: String,
    axis: isize,
}

impl Case {
    pub fn run(&self, device: &Device, args: &Args, report: &mut Report) {
        if args.selects(&self.name) && args.kernels.is_none() {
            report.attempt(&self.name, |report| self.time(device, report));
        }
    }

    fn time(&self, device: &Device, report: &mut Report) -> Result<()> {
        let sizes = self.shape.split(['x', 'X']).map(|size| size.trim().parse::<usize>());
        let shape =
            sizes.collect::<Result<Vec<_>, _>>().with_context(|| format!("{:?} is no shape", self.shape))?;
        let operation: fn(&Tensor, isize) -> tensor8::Result<Tensor> = match self.op.to_lowercase().as_str() {
            "sum" => |x, axis| x.sum(axis),
            "mean" => |x, axis| x.mean(axis),
            "max" => |x, axis| x.max(axis),
            "argmax" => |x, axis| x.argmax(axis),
            "variance" => |x, axis| x.variance(axis, 0.0),
            "log_sum_exp" => |x, axis| x.log_sum_exp(axis),
            "softmax" => Tensor::softmax,
            "log_softmax" => Tensor::log_softmax,
            "layer_norm" => |x, axis| {
                let rank = x.shape().len() as isize;
                x.layer_norm(&Norm::new().last_axes((if axis < 0 { -axis } else { rank - axis }) as usize))
            },
            other => bail!(
                "{other:?} is none of sum, mean, max, argmax, variance, log_sum_exp, softmax, log_softmax and layer_norm"
            ),
        };
        let x = crate::random_floats(device, &shape)?;
        let elements = crate::elements(&shape)? + crate::elements(operation(&x, self.axis)?.shape())?;
        let row = Row {
            kernel: None,
            case: &self.name,
            batch: 1,
            dtype: "f32",
            operations: 0,
            bytes: 4 * elements,
        };
        report.time(device, &row, || operation(&x, self.axis))
    }
}
