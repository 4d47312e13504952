//! Matrix products, as programs, so that the right side is packed ahead of the runs.

use anyhow::{Result, bail};
use tensor8::{DType, Device, Linear, Program, Quant, Tensor};

use crate::{
    Args,
    timing::{Report, Row},
};

#[derive(serde::Deserialize)]
pub struct Case {
    name: String,
    /// Of both sides, or of each as in `f32*int8`.
    dtypes: String,
    matrices: usize,
    m: usize,
    k: usize,
    n: usize,
}

impl Case {
    pub fn run(&self, device: &Device, args: &Args, report: &mut Report) {
        if args.selects(&self.name) && args.kernels.is_none() {
            report.attempt(&self.name, |report| self.time(device, report));
        }
    }

    fn time(&self, device: &Device, report: &mut Report) -> Result<()> {
        let side = |dtype: &str, rows: usize, columns: usize| -> Result<Tensor> {
            let x = crate::random_floats(device, &[self.matrices, rows, columns])?;
            Ok(match dtype.trim().to_lowercase().as_str() {
                "f32" => x,
                "f16" => x.cast(DType::F16)?,
                "int8" => x.quantize(Quant::i8(0.02, 0))?,
                other => bail!("{other:?} is none of f32, f16 and int8"),
            })
        };
        let (left, right) = self.dtypes.split_once('*').unwrap_or((&self.dtypes, &self.dtypes));
        let (a, b) = (side(left, self.m, self.k)?, side(right, self.k, self.n)?);
        let options =
            if a.quant().is_some() { Linear::new().output(Quant::i8(2.0, 3)) } else { Linear::new() };
        let program = Program::trace([a.spec()], |[a]| a.matmul_with(&b, &options))?;

        let size =
            |tensor: &Tensor| tensor.shape().iter().product::<usize>() * tensor.dtype().size_in_bytes();
        let (operations, bytes) =
            (2 * self.matrices * self.m * self.k * self.n, size(&a) + size(&b) + size(&program.run([&a])?));
        report.time(
            device,
            &Row { kernel: None, case: &self.name, batch: 1, dtype: &self.dtypes, operations, bytes },
            || program.run([&a]),
        )
    }
}
