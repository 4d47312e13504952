//! Matrix products, as programs, so that the right side is packed ahead of the runs.

use anyhow::{Result, bail};
use tensor8::{DType, Device, Linear, Program, Quant, Tensor, internals::LayerPlan};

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
        if args.selects(&self.name) {
            report.attempt(&self.name, |report| self.time(device, args, report));
        }
    }

    fn time(&self, device: &Device, args: &Args, report: &mut Report) -> Result<()> {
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
        let choices = match &args.kernels {
            Some(part) => {
                let plans = LayerPlan::all_for_product(&a, &b)?;
                Vec::from_iter(
                    args.forced(plans, part)
                        .map(|plan| (Some(plan.to_string()), plan.force_product(options.clone()))),
                )
            }
            None => vec![(None, options)],
        };
        let programs = crate::on_all_cores(&choices, |(_, options)| {
            Ok(Program::trace([a.spec()], |[a]| a.matmul_with(&b, options))?)
        })?;

        let size =
            |tensor: &Tensor| tensor.shape().iter().product::<usize>() * tensor.dtype().size_in_bytes();
        let operations = 2 * self.matrices * self.m * self.k * self.n;
        for ((kernel, _), program) in choices.into_iter().zip(programs) {
            let bytes = size(&a) + size(&b) + size(&program.run([&a])?);
            let row = Row { kernel, case: &self.name, batch: 1, dtype: &self.dtypes, operations, bytes };
            report.time(device, &row, || program.run([&a]))?;
        }
        Ok(())
    }
}
