//! Matrix products. They are pointwise convolutions, and run on the same kernels.

use super::{
    Tensor,
    epilogue::{Epilogue, check_scales, weighted_options},
};
use crate::{
    error::{Result, bail, during, ensure},
    op::{
        conv::{Choice, ConvShape},
        view::broadcast_shape,
    },
    shape::Shape,
};

/// The options of [`Tensor::linear`] and [`Tensor::matmul_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Linear {
    epilogue: Epilogue,
    pub(crate) choice: Choice,
}

impl Linear {
    /// No bias and no activation.
    pub fn new() -> Self {
        Self::default()
    }

    weighted_options!();
}

impl Tensor {
    /// Multiplies `[.., in]` by the transpose of weights `[out, in]`, giving `[.., out]`.
    /// Types, rounding and packing are those of [`conv2d`](Self::conv2d).
    ///
    /// ```
    /// # use tensor8::{Device, Linear, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], [2])?;
    /// let w = Tensor::from_slice(&device, &[1.0f32, 1.0, 1.0, -1.0, 0.0, 3.0], [3, 2])?;
    /// assert_eq!(x.linear(&w, &Linear::new().relu())?.to_vec::<f32>()?, [3.0, 0.0, 6.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If shapes, types and options disagree, or if the output's quantization is not valid.
    pub fn linear(&self, weights: &Self, linear: &Linear) -> Result<Self> {
        during("linear", || {
            let (&[outputs, inputs], Some((&features, leading))) =
                (weights.shape(), self.shape().split_last())
            else {
                bail!(
                    InvalidArgument,
                    "expected input [.., in] and weights [out, in], got {:?} and {:?}",
                    self.shape(),
                    weights.shape()
                );
            };
            ensure!(
                features == inputs,
                "input {:?} has {features} features, weights {:?} expect {inputs}",
                self.shape(),
                weights.shape()
            );
            let shape = ConvShape::product(leading.iter().product(), inputs, outputs, false)?;
            check_scales(self, weights, &shape)?;
            linear.epilogue.after(
                self,
                weights,
                shape,
                Some(Shape::new([leading, &[outputs]].concat())?),
                linear.choice,
            )
        })
    }

    /// The matrix product of `[.., m, k]` and `[.., k, n]`, as NumPy's: leading axes broadcast, and a vector
    /// counts as one row on the left and as one column on the right.
    ///
    /// Types and rounding are those of [`conv2d`](Self::conv2d), with the right side as the weights. Its scales
    /// may run along its columns. A side with any other run of scales is multiplied as `f32`. Floats are never
    /// narrowed: to multiply in `f16`, [`cast`](Self::cast) to it.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let a = Tensor::from_slice(&device, &[1i8, 2, 3, 4], [2, 1, 2])?;
    /// let b = Tensor::from_slice(&device, &[1i8, 10, 100, -1], [2, 2, 1])?;
    /// assert_eq!(a.matmul(&b)?.to_vec::<f32>()?, [21.0, 296.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes disagree, or a side is a scalar, `i32` or `bool`.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.matmul_with(other, &Linear::new())
    }

    /// [`matmul`](Self::matmul) with a bias for each column, an activation, or another type of result.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Linear, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 2, 3, 4], [2, 2])?;
    /// assert_eq!(x.matmul_with(&x, &Linear::new().output_dtype(DType::I32))?.to_vec::<i32>()?, [7, 10, 15, 22]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn matmul_with(&self, other: &Self, options: &Linear) -> Result<Self> {
        during("matmul", || {
            let other = self.operand("the right side", other)?;
            let (Some((&depth, leading)), Some(&right_depth)) =
                (self.shape().split_last(), other.shape().iter().rev().take(2).next_back())
            else {
                bail!(
                    InvalidArgument,
                    "shapes {:?} and {:?} hold a scalar, which has no matrix product",
                    self.shape(),
                    other.shape()
                );
            };
            ensure!(
                depth == right_depth,
                "shape {:?} has {depth} columns, but {:?} has {right_depth} rows",
                self.shape(),
                other.shape()
            );
            let (rows, left_batch) = leading
                .split_last()
                .map_or((&[][..], leading), |(rows, batch)| (std::slice::from_ref(rows), batch));
            let (right_batch, columns) = match other.shape() {
                [batch @ .., _, columns] => (batch, std::slice::from_ref(columns)),
                _ => (&[][..], &[][..]),
            };
            let batch = broadcast_shape(&[left_batch, right_batch]).or_else(|_| {
                bail!(
                    InvalidArgument,
                    "the leading axes of shapes {:?} and {:?} do not broadcast",
                    self.shape(),
                    other.shape()
                )
            })?;
            let result = Shape::new([&batch, rows, columns].concat())?;

            let by_columns = |axis: usize| !columns.is_empty() && axis + 1 == other.shape().len();
            let granularity =
                other.array.encoding.as_ref().map(|encoding| encoding.granularity).unwrap_or_default();
            let keeps_form = other.shape().len() == 2
                || (granularity.block.is_none() && granularity.axis.is_none_or(by_columns));
            let (a, b) =
                (self.with_one_scale()?, if keeps_form { other.clone() } else { other.dequantize()? });
            let [m, n] = [rows, columns].map(|axis| axis.iter().product::<usize>());
            if depth == 0 || result.elements() == 0 {
                let by_column = granularity.block.is_none() && granularity.axis.is_some_and(by_columns);
                return a.empty_product(&b.zero_row(n, by_column)?, result, n, options);
            }
            if right_batch.iter().all(|&size| size == 1) {
                let shape = ConvShape::product(result.elements() / n, depth, n, true)?;
                return options.epilogue.after(
                    &a,
                    &b.reshape([depth, n])?,
                    shape,
                    Some(result),
                    options.choice,
                );
            }

            // The kernels need the summed axis last on both sides. A program cancels this transpose against one by
            // the caller.
            let (a, b) = (
                a.broadcast_to([&batch, rows, &[depth]].concat())?,
                b.transpose(-1, -2)?.broadcast_to([&*batch, &[n, depth]].concat())?,
            );
            let shape = ConvShape {
                matrices: batch.elements(),
                ..ConvShape::product(batch.elements() * m, depth, n, false)?
            };
            options.epilogue.after(&a, &b, shape, Some(result), options.choice)
        })
    }

    /// A product with no terms or no results, computed as one of a single term that is zero.
    fn empty_product(&self, row: &Self, result: Shape, columns: usize, options: &Linear) -> Result<Self> {
        let mut options = options.clone();
        options.epilogue.bias = options.epilogue.bias.filter(|bias| columns > 0 || bias.shape() != [0]);
        let rows = result.elements() / columns.max(1);
        let shape = ConvShape::product(rows, 1, columns.max(1), true)?;
        let column = self.scalar_like(0.0)?.broadcast_to([rows, 1])?;
        options.epilogue.after(&column, row, shape, Some(result), Choice::default())
    }

    /// A row of at least one zero, with the type and quantization of this right side. Per-column scales are kept,
    /// since they are the unit of an `i32` bias.
    fn zero_row(&self, columns: usize, by_column: bool) -> Result<Self> {
        match self.quant().filter(|_| by_column) {
            Some(_) if columns == 0 => self.without_quant()?.zero_row(0, false),
            Some(quant) => {
                let shape = [vec![1; self.shape().len() - 1], vec![columns]].concat();
                let zero = Self::from_slice(&self.device, &[0.0f32], [])?;
                zero.broadcast_to(shape)?.quantize(quant)?.reshape([1, columns])
            }
            None => self.with_one_scale()?.scalar_like(0.0)?.broadcast_to([1, columns.max(1)]),
        }
    }
}
