//! im2col and col2im.

use anyhow::{Result, bail};
use tensor8::{DType, Device, Patches2d, Quant, Tensor};

use crate::{
    Args,
    timing::{Report, Row},
};

#[derive(serde::Deserialize)]
pub struct Case {
    name: String,
    op: String,
    dtype: String,
    channels: usize,
    h: usize,
    w: usize,
    k: usize,
    stride: usize,
    pad: usize,
    dilation: usize,
}

impl Case {
    pub fn run(&self, device: &Device, args: &Args, report: &mut Report) {
        for &batch in args.batches.iter().filter(|_| args.selects(&self.name) && args.kernels.is_none()) {
            report.attempt(&self.name, |report| self.time(device, batch as usize, report));
        }
    }

    fn time(&self, device: &Device, batch: usize, report: &mut Report) -> Result<()> {
        let quant = Quant::i8(0.02, -14);
        let image = crate::random_floats(device, &[batch, self.channels, self.h, self.w])?;
        let image = match self.dtype.to_lowercase().as_str() {
            "f32" => image,
            "f16" => image.cast(DType::F16)?,
            "int8" => image.quantize(quant.clone())?,
            other => bail!("{other:?} is none of f32, f16 and int8"),
        };
        let patches = Patches2d::new(self.k).stride(self.stride).padding(self.pad).dilation(self.dilation);
        let (x, patches, inverse) = match self.op.to_lowercase().as_str() {
            "im2col" => (image, patches, false),
            "im2col_quantize" => (image, patches.output(quant), false),
            "col2im" => (image.im2col(&patches)?, patches, true),
            other => bail!("{other:?} is none of im2col, im2col_quantize and col2im"),
        };
        let run = || if inverse { x.col2im([self.h, self.w], &patches) } else { x.im2col(&patches) };
        let size =
            |tensor: &Tensor| tensor.shape().iter().product::<usize>() * tensor.dtype().size_in_bytes();
        let row = Row {
            kernel: None,
            case: &self.name,
            batch,
            dtype: &self.dtype,
            operations: 0,
            bytes: size(&x) + size(&run()?),
        };
        report.time(device, &row, run)
    }
}
