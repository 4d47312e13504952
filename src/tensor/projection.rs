//! Products with packed weights.

use std::ops::Range;

use super::{Tensor, arrange::Padding, weights::Weights};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{
        Op,
        normalize::{Normalization, Rows, check_affine, check_epsilon},
        packed::{Codes, Form, Matrix, PackedProduct, Scales, UNIT},
    },
};

/// The options of [`Tensor::project`]: the steps around a decoder's product, which then share its dispatch.
/// They apply in the order of this list, whatever the order of the calls.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Projection {
    norm: Option<(Tensor, f32)>,
    bias: Option<Tensor>,
    gated: bool,
    residual: Option<Tensor>,
    keeps_f32: bool,
}

impl Projection {
    /// The product alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// First takes the [`rms_norm`](Tensor::rms_norm) of the input, with one weight for each feature.
    pub fn rms_norm(self, weight: &Tensor, epsilon: f32) -> Self {
        Self { norm: Some((weight.clone(), epsilon)), ..self }
    }

    /// Adds one value to each output of the product.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Gives `silu(a) * b`, where `a` is the first half of the outputs and `b` the second. The weights are the
    /// [`concat`](Weights::concat) of a gate's and an up-projection's.
    pub fn swiglu(self) -> Self {
        Self { gated: true, ..self }
    }

    /// Adds a tensor with the shape of the result.
    pub fn residual(self, residual: &Tensor) -> Self {
        Self { residual: Some(residual.clone()), ..self }
    }

    /// Multiplies in `f32` even where matrix units would be several times faster.
    pub fn keep_f32(self) -> Self {
        Self { keeps_f32: true, ..self }
    }
}

impl Tensor {
    /// Multiplies `[.., inputs]` by the transpose of packed weights, giving `f32` of `[.., outputs]`.
    ///
    /// Sums are `f32`. With more than eight rows, a device with matrix units rounds the input and the weights to the 11
    /// bits of `f16`, unless the weights are `F32` or `Bf16`, or [`keep_f32`](Projection::keep_f32) is set. The input
    /// may exceed the range of `f16`, and the weights may not. [`Weights`] has an example.
    ///
    /// # Errors
    /// If a shape does not fit the weights, or if epsilon is negative or not finite.
    pub fn project(&self, weights: &Weights, options: &Projection) -> Result<Self> {
        during("project", || {
            let ([outputs, inputs], gated) = (weights.shape(), options.gated);
            let Some((_, leading)) = self.shape().split_last().filter(|(features, _)| **features == inputs)
            else {
                bail!(
                    InvalidArgument,
                    "input {:?} does not end in the {inputs} features that {weights:?} expect",
                    self.shape()
                );
            };
            ensure!(
                !gated || outputs.is_multiple_of(2),
                "a gate needs two halves, and {weights:?} have {outputs} outputs"
            );
            let (rows, width) = (leading.iter().product(), outputs >> u32::from(gated));
            let shape = [leading, &[width]].concat();
            let floats = |name: &str, operand: Option<&Self>, expected: &[usize]| {
                let checked = |operand: &Self| {
                    ensure!(
                        operand.shape() == expected,
                        "{name} has shape {:?}, expected {expected:?}",
                        operand.shape()
                    );
                    self.operand(name, operand)?.cast(DType::F32)
                };
                operand.map(checked).transpose()
            };
            let bias = floats("the bias", options.bias.as_ref(), &[outputs])?;
            let residual = floats("the residual", options.residual.as_ref(), &shape)?;
            let residual = residual.map(|residual| residual.reshape([rows, width])).transpose()?;
            let (x, norm) =
                self.cast(DType::F32)?.reshape([rows, inputs])?.ahead_of_product(options.norm.as_ref())?;

            let parts = Vec::from_iter(weights.numbered_parts());
            // The two halves of a gate must be in one part to share a dispatch.
            let gates_after = gated && parts.len() > 1;
            let mut results = Vec::new();
            for (Range { start, end }, part) in &parts {
                let columns = |whole: &Self| match parts.len() {
                    1 => Ok(whole.clone()),
                    _ => whole.slice(-1, *start as isize..*end as isize),
                };
                let bias = bias.as_ref().map(columns).transpose()?;
                let residual = residual.as_ref().filter(|_| !gates_after).map(columns).transpose()?;
                let op = PackedProduct {
                    matrix: part.matrix,
                    transposed: false,
                    epsilon: norm.as_ref().map(|(_, epsilon)| *epsilon),
                    gated: gated && !gates_after,
                    may_narrow: !options.keeps_f32,
                };
                let (codes, weight) =
                    (self.operand("the weights", &part.codes)?, norm.as_ref().map(|(weight, _)| weight));
                let operands =
                    [Some(&x), Some(codes), Some(&part.scales), weight, bias.as_ref(), residual.as_ref()];
                results.push(Self::apply(Op::PackedProduct(op), &operands)?);
            }
            let mut y = if parts.len() == 1 { results.remove(0) } else { Self::concat(&results, 1)? };
            if gates_after {
                y = y.slice(1, ..width as isize)?.silu()?.mul(&y.slice(1, width as isize..)?)?;
                y = residual.map_or(Ok(y.clone()), |residual| y.add(&residual))?;
            }
            y.reshape(shape)
        })
    }

    /// This matrix with zeros up to a whole unit, and the norm that is left for the kernel to apply.
    fn ahead_of_product(&self, norm: Option<&(Self, f32)>) -> Result<(Self, Option<(Self, f32)>)> {
        let Some((weight, epsilon)) = norm else { return Ok((self.in_whole_units()?, None)) };
        check_epsilon(*epsilon)?;
        check_affine(
            "the norm's weight",
            &self.operand("the norm's weight", weight)?.array.shape,
            &self.shape()[1..],
        )?;
        if self.shape()[1].is_multiple_of(UNIT) {
            return Ok((self.clone(), Some((weight.cast(DType::F32)?, *epsilon))));
        }
        let op = Op::Normalize {
            kind: Normalization::Rms,
            rows: Rows::along(self.shape(), 1..2),
            epsilon: *epsilon,
        };
        Ok((Self::apply(op, &[Some(self), Some(weight)])?.in_whole_units()?, None))
    }

    fn in_whole_units(&self) -> Result<Self> {
        self.pad(
            [(0, 0), (0, self.shape()[1].next_multiple_of(UNIT) - self.shape()[1])],
            Padding::Constant(0.0),
        )
    }

    /// The product of this tensor's rows and a matrix of bytes with blocked scales, as `f32` of `[rows, outputs]`. The
    /// matrix is `[outputs, inputs]`, or the reverse if `transposed`. `None` if the packed kernels cannot read it.
    pub(super) fn blocked_product(
        &self,
        weights: &Self,
        transposed: bool,
        bias: Option<&Self>,
    ) -> Result<Option<Self>> {
        let (Some(encoding), &[first, second]) = (&weights.array.encoding, weights.shape()) else {
            return Ok(None);
        };
        let (rows, columns) = if transposed { (second, first) } else { (first, second) };
        let along_inputs = encoding.granularity.axis == Some(usize::from(!transposed));
        let block =
            encoding.granularity.block.filter(|&block| block.is_multiple_of(UNIT) || block == columns);
        let fits = (rows * columns.next_multiple_of(UNIT)) as u64 <= self.device.gpu.caps.binding_bytes;
        let Some(block) = block.filter(|_| along_inputs && fits && weights.dtype().is_byte()) else {
            return Ok(None);
        };

        let form = Form { codes: Codes::Bytes, scales: Scales::Table, block: block.next_multiple_of(UNIT) };
        let matrix = Matrix { form, rows, columns };
        let op = PackedProduct {
            matrix,
            transposed,
            epsilon: None,
            gated: false,
            may_narrow: self.dtype() == DType::F16,
        };
        let x = self
            .cast(DType::F32)?
            .reshape([self.array.shape.elements() / columns, columns])?
            .in_whole_units()?;
        let bias = bias.map(|bias| bias.cast(DType::F32)).transpose()?;
        Self::apply(Op::PackedProduct(op), &[Some(&x), Some(weights), None, None, bias.as_ref()]).map(Some)
    }
}
