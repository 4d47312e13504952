//! Matrix products.

use super::{
    Tensor,
    epilogue::{Epilogue, check_scales, weighted_options},
};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{
        Op,
        activation::Clamp,
        layer::{Choice, Layer},
        matmul::MatMulOp,
        view::{View, broadcast_shape},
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
    /// Types, rounding and packing are those of [`conv2d`](Self::conv2d), and the input may also have a scale for each row, as in
    /// [`matmul`](Self::matmul).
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
            ensure!(weights.array.shape.elements() > 0, "weights of shape {:?} are empty", weights.shape());
            let result = Shape::new([leading, &[outputs]].concat())?;
            let left = as_matrix(self, 0)?;
            let right =
                View::broadcast(&weights.array.shape, &left.shape.with(left.shape.len() - 2, outputs)?)?;
            let op = MatMulOp { views: [left, right], output: result, layer: Layer::plain(DType::F32) };
            check_scales(self, weights, 0, op.has_row_scales(self.array.granularity(), &self.array.shape))?;
            self.multiply(weights, op, linear)
        })
    }

    /// The matrix product of `[.., m, k]` and `[.., k, n]`, as NumPy's: leading axes broadcast, and a vector
    /// counts as one row on the left and as one column on the right.
    ///
    /// Types and rounding are those of [`conv2d`](Self::conv2d), with the right side as the weights. Its scales
    /// may run along its columns, and the left side's along its rows or in blocks of whole rows. A side with any other run
    /// of scales is multiplied as `f32`. Floats are never narrowed: to multiply in `f16`, [`cast`](Self::cast) to it.
    ///
    /// In a [`Program`](crate::Program), a side that is sliced, permuted or broadcast is read in place, unless a copy is faster.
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
            let granularity = other.array.granularity();
            let keeps_form = other.shape().len() == 2
                || (granularity.block.is_none() && granularity.axis.is_none_or(by_columns));
            let b = if keeps_form { other.clone() } else { other.dequantize()? };
            let [m, n] = [rows, columns].map(|axis| axis.iter().product::<usize>());
            if depth == 0 || result.elements() == 0 {
                let by_column = granularity.block.is_none() && granularity.axis.is_some_and(by_columns);
                return self.with_one_scale()?.empty_product(&b.zero_row(n, by_column)?, result, n, options);
            }
            let over_batch = |side: View, own: usize| -> Result<View> {
                let shape = Shape::new([&*batch, &[own, depth]].concat())?;
                Ok(side.then(&View::broadcast(&side.shape, &shape)?))
            };
            let views = [over_batch(as_matrix(self, 0)?, m)?, over_batch(as_matrix(&b, 1)?, n)?];
            self.multiply(&b, MatMulOp { views, output: result, layer: Layer::plain(DType::F32) }, options)
        })
    }

    /// Gives `op` its layer, and applies it. Its shapes have been checked.
    fn multiply(&self, right: &Self, mut op: MatMulOp, options: &Linear) -> Result<Self> {
        let keeps_integers = op.keeps_integers(right.array.granularity());
        let by_rows = op.has_row_scales(self.array.granularity(), &self.array.shape)
            && [self, right].iter().all(|side| side.dtype().is_byte())
            && keeps_integers;
        let is_scalar = self.array.encoding.as_ref().is_none_or(|encoding| encoding.entries == 1);
        let left = if by_rows || is_scalar { self.clone() } else { self.dequantize()? };
        let checked = options.epilogue.check(
            [&left, right],
            op.columns(),
            keeps_integers && is_scalar,
            options.choice,
        )?;
        op.layer = checked.layer;
        if op.rows() == 0 {
            return Self::zeros(&self.device, DType::F32, &*op.output)?.finish_product(&op, checked.qparams);
        }

        let transposed = matches!(op.views[1].axes.last(), Some(Some((0, _))));
        if options.choice == Choice::Fastest
            && let Some(y) = left.blocked_product(right, transposed, options.epilogue.bias.as_ref())?
        {
            return y.finish_product(&op, checked.qparams);
        }
        Self::apply(Op::MatMul(Box::new(op)), &checked.operands(&left, right))
    }

    /// Takes the real values of a product through the rest of its epilogue.
    fn finish_product(&self, op: &MatMulOp, qparams: Option<Self>) -> Result<Self> {
        let Layer { clamp, dtype, .. } = op.layer;
        let y = if clamp == Clamp::NONE { self.clone() } else { self.clamp(clamp.low, clamp.high)? };
        let y = if qparams.is_some() { y } else { y.cast(dtype)? };
        y.reshape(&*op.output)?.quantized_by(qparams)
    }

    /// A product with no terms or no results, computed as one of a single term that is zero.
    fn empty_product(&self, row: &Self, result: Shape, columns: usize, options: &Linear) -> Result<Self> {
        let mut options = Linear { choice: Choice::Fastest, ..options.clone() };
        options.epilogue.bias = options.epilogue.bias.filter(|bias| columns > 0 || bias.shape() != [0]);
        let column = self.scalar_like(0.0)?.broadcast_to([result.elements() / columns.max(1), 1])?;
        let views = [as_matrix(&column, 0)?, as_matrix(row, 1)?];
        column.multiply(row, MatMulOp { views, output: result, layer: Layer::plain(DType::F32) }, &options)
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

/// The left (0) or the right (1) side of a product as `[batch.., rows or columns, depth]`.
fn as_matrix(x: &Tensor, side: usize) -> Result<View> {
    let shape = &x.array.shape;
    match **shape {
        [depth] => View::broadcast(shape, &Shape::new([1, depth])?),
        _ if side == 0 => Ok(View::whole(shape)),
        _ => View::permute(shape, &Vec::from_iter((0..shape.len() as isize - 2).chain([-1, -2]))),
    }
}
