//! Matrix products.

use super::{
    Call, Kernel, Operator, Output,
    call::{declare, quant},
    einsum::einsum,
    integer, layer,
    operator::{op, single},
};
use crate::{
    DType, Linear, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("MatMul", |_| single(matmul)).since(1),
    op("Gemm", gemm),
    op("MatMulInteger", |_| single(integer_sums)),
    op("QLinearMatMul", |_| single(quantized)),
    op("Einsum", einsum),
    op("QGemm", quantized_gemm).microsoft(),
    op("FusedMatMul", fused).microsoft(),
    op("MatMulIntegerToFloat", |_| single(integer_to_float)).microsoft(),
    op("DynamicQuantizeMatMul", |_| {
        single(|call| to_floats(call, call.input(0)?.tensor()?.quantize_dynamic(DType::U8)?, [2, 3, 4]))
    })
    .microsoft(),
];

/// The options that write `output`, and the type of what they give.
fn ending(output: Option<&Output>, float: ElementType) -> (ElementType, Linear) {
    output.map_or((float, Linear::new()), |output| {
        (output.ty, output.apply(Linear::new(), Linear::clamp, Linear::output))
    })
}

/// The length of the left side's rows.
fn depth(a: &Value) -> usize {
    a.shape().last().copied().unwrap_or(1)
}

fn matmul(call: &Call<'_>) -> Result<Value> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    if !a.ty.is_float() {
        return a.like(integer::matmul(&a.tensor()?, &b.tensor()?)?);
    }
    let (ty, options) = ending(call.output.as_ref(), a.ty);
    if b.tensor()?.quant().is_some_and(|quant| quant.block_size().is_some() && quant.dtype() != DType::I32) {
        return Value::new(ty, a.plain()?.matmul_with(&b.tensor()?, &options)?);
    }
    let b = layer::operand(b, Some(b.shape().len() as isize - 1))?;
    Value::new(ty, layer::input(layer::operand(a, None)?, &b, depth(a))?.matmul_with(&b, &options)?)
}

fn integer_sums(call: &Call<'_>) -> Result<Value> {
    let sides = Sides { a: call.input(0)?, b: call.input(1)? };
    Value::new(ElementType::I32, sides.sums(call.optional(2), call.optional(3))?)
}

fn quantized(call: &Call<'_>) -> Result<Value> {
    let output = call.output_at(6, ElementType::U8)?;
    let given = |positions: [usize; 2]| positions.into_iter().filter_map(|at| call.optional(at));
    if given([1, 2]).all(Value::is_single) && !given([4, 5]).any(varies_by_matrix) {
        let ((ty, options), b) = (ending(Some(&output), ElementType::F32), call.quantized(3, -1)?);
        return Value::new(
            ty,
            layer::input(call.quantized(0, 0)?, &b, depth(call.input(0)?))?.matmul_with(&b, &options)?,
        );
    }
    let sides = Sides { a: call.input(0)?, b: call.input(3)? };
    let sums = sides.sums(call.optional(2), call.optional(5))?;
    let unit = by_row(call.input(1)?)?.dequantize()?.mul(&call.input(4)?.tensor()?.dequantize()?)?;
    output.finish(&Value::new(ElementType::F32, sums.mul(&sides.spread(&unit, &sums)?)?)?)
}

fn varies_by_matrix(by_column: &Value) -> bool {
    by_column.shape().iter().rev().skip(1).any(|&size| size != 1)
}

/// The left side's scales or zero points as a column, which they may be given as already.
fn by_row(parameter: &Value) -> Result<Tensor> {
    if let &[rows] = parameter.shape() { parameter.reshape(&[rows, 1])?.tensor() } else { parameter.tensor() }
}

/// The operands of a product of integers.
#[derive(Clone, Copy)]
struct Sides<'a> {
    a: &'a Value,
    b: &'a Value,
}

impl Sides<'_> {
    /// The kernels take one zero point on the left, and one for each column on the right. Any others are taken
    /// off afterwards, times the other side's sums.
    fn sums(self, a_zero: Option<&Value>, b_zero: Option<&Value>) -> Result<Tensor> {
        let (Self { a, b }, depth) = (self, depth(self.a));
        let ones =
            |shape: &[usize]| Value::host(a.device(), ElementType::I8, &[], [1.0])?.broadcast_to(shape);
        let (sums, excess) = if let Some(zeros) = a_zero.filter(|zeros| !zeros.is_single()) {
            let column_sums = Sides { a: &ones(&[1, depth])?, b }.sums(None, b_zero)?;
            (self.sums(None, b_zero)?, column_sums.mul(&by_row(zeros)?)?)
        } else if let Some(zeros) = b_zero.filter(|zeros| varies_by_matrix(zeros)) {
            let row_sums = Sides { a, b: &ones(&[depth, 1])? }.sums(a_zero, None)?;
            (self.sums(a_zero, None)?, row_sums.mul(&zeros.tensor()?)?)
        } else {
            let (a, b) =
                (declare(a, quant(None, a_zero, a.ty, 0)?)?, declare(b, quant(None, b_zero, b.ty, -1)?)?);
            return a.matmul_with(&b, &Linear::new().output_dtype(DType::I32));
        };
        sums.sub(&self.spread(&excess, &sums)?)
    }

    /// Broadcasts a term with axes for rows and columns to the product, which lacks the axis of a side that is a vector.
    fn spread(self, term: &Tensor, product: &Tensor) -> Result<Tensor> {
        let mut shape = term.shape().to_vec();
        if self.a.shape().len() == 1 && shape.len() > 1 {
            shape.remove(shape.len() - 2);
        }
        if self.b.shape().len() == 1 {
            shape.pop();
        }
        term.reshape(shape)?.broadcast_to(product.shape())
    }
}

#[derive(Clone, Copy)]
struct Gemm {
    alpha: f32,
    transposed: [bool; 2],
}

impl Gemm {
    fn read(attributes: &mut Attributes) -> Self {
        Self {
            alpha: attributes.float("alpha").unwrap_or(1.0),
            transposed: [attributes.flag("transA", false), attributes.flag("transB", false)],
        }
    }

    /// The axis of the right side that the result's columns run along.
    fn column_axis(self) -> isize {
        isize::from(!self.transposed[1])
    }

    fn product(self, a: &Tensor, b: &Tensor, options: &Linear) -> Result<Tensor> {
        ensure!(b.shape().len() == 2, "the right side has shape {:?}, and must be a matrix", b.shape());
        let a = if self.transposed[0] && a.shape().len() > 1 { a.transpose(-1, -2)? } else { a.clone() };
        match self.transposed[1] {
            true if b.shape().contains(&0) => a.matmul_with(&b.transpose(0, 1)?, options),
            true => a.linear(b, options),
            false => a.matmul_with(b, options),
        }
    }

    /// The products in one sum.
    fn depth(self, b: &Tensor) -> usize {
        b.shape().get(usize::from(self.transposed[1])).copied().unwrap_or(1)
    }

    /// Integers are multiplied exactly, and so are factors that are whole.
    fn of_integers(self, call: &Call<'_>, beta: f32) -> Result<Value> {
        let side = |position: usize| {
            let x = call.input(position)?.tensor()?;
            if self.transposed[position] { x.transpose(0, 1) } else { Ok(x) }
        };
        let scaled = |x: Value, factor: f32| {
            if factor as i32 as f32 == factor {
                return x.tensor()?.mul(factor as i32);
            }
            integer::require_24_bits(call, &x, "a fractional alpha or beta")?;
            x.tensor()?.mul(factor)
        };
        let product = scaled(call.input(0)?.like(integer::matmul(&side(0)?, &side(1)?)?)?, self.alpha)?;
        call.input(0)?
            .like(call.optional(2).map_or(Ok(product.clone()), |c| product.add(&scaled(c.clone(), beta)?))?)
    }

    fn takes_bias(self, b: &Tensor, c: &[usize]) -> bool {
        self.alpha == 1.0 && c.len() == 1 && b.shape().get(self.column_axis() as usize) == c.first()
    }
}

pub(super) fn gemm(attributes: &mut Attributes) -> Result<Kernel> {
    let (gemm, beta) = (Gemm::read(attributes), attributes.float("beta").unwrap_or(1.0));
    single(move |call| {
        let (float, c) = (call.input(0)?.ty, call.optional(2).filter(|_| beta != 0.0));
        if !float.is_float() {
            return gemm.of_integers(call, beta);
        }
        let b = layer::operand(call.input(1)?, Some(gemm.column_axis()))?;
        let a = layer::input(layer::operand(call.input(0)?, None)?, &b, gemm.depth(&b))?;
        if c.map_or(gemm.alpha == 1.0, |c| beta == 1.0 && gemm.takes_bias(&b, c.shape())) {
            let bias = c.map(|c| layer::bias(c, &a, &b)).transpose()?;
            let (ty, options) =
                ending(layer::output(call.output.as_ref(), &a, &b, bias.as_ref().zip(c))?, float);
            return Value::new(ty, gemm.product(&a, &b, &bias.iter().fold(options, Linear::bias))?);
        }
        let product = gemm.product(&a, &b, &Linear::new().output_dtype(DType::F32))?.mul(gemm.alpha)?;
        Value::new(float, c.map_or(Ok(product.clone()), |c| product.add(&c.widened()?.mul(beta)?))?)
    })
}

fn quantized_gemm(attributes: &mut Attributes) -> Result<Kernel> {
    let gemm = Gemm::read(attributes);
    single(move |call| {
        let (a, b, c) = (call.quantized(0, 0)?, call.quantized(3, gemm.column_axis())?, call.optional(6));
        let output = call.optional(7).map(|_| call.output_at(7, call.input(0)?.ty)).transpose()?;
        if c.map_or(gemm.alpha == 1.0, |c| gemm.takes_bias(&b, c.shape())) {
            let (a, bias) =
                layer::quantized_operands(a, &b, c, [call.input(1)?, call.input(4)?], gemm.depth(&b))?;
            let (ty, options) = ending(output.as_ref(), ElementType::F32);
            return Value::new(ty, gemm.product(&a, &b, &bias.iter().fold(options, Linear::bias))?);
        }
        let sums = gemm.product(&a, &b, &Linear::new().output_dtype(DType::I32))?;
        let sums = c.map_or(Ok(sums.clone()), |c| sums.add(&c.tensor()?))?;
        let reals = Value::new(
            ElementType::F32,
            sums.mul(&call.input(1)?.tensor()?.mul(&call.input(4)?.tensor()?)?.mul(gemm.alpha)?)?,
        )?;
        output.map_or(Ok(reals.clone()), |output| output.finish(&reals))
    })
}

/// ONNX Runtime's product with transposed operands and a factor.
fn fused(attributes: &mut Attributes) -> Result<Kernel> {
    let Gemm { alpha, transposed } = Gemm::read(attributes);
    let batch_inside = [attributes.flag("transBatchA", false), attributes.flag("transBatchB", false)];
    single(move |call| {
        let side = |position: usize| {
            let x = call.input(position)?.plain()?;
            let mut order = Vec::from_iter(0..x.shape().len() as isize);
            if let [.., _, _] = order[..] {
                let last = order.len() - 1;
                order[..last].rotate_left(usize::from(batch_inside[position]));
                order[last - 1..].rotate_left(usize::from(transposed[position]));
            }
            x.permute(order)
        };
        let product = side(0)?.matmul_with(&side(1)?, &Linear::new().output_dtype(DType::F32))?;
        call.input(0)?.like(if alpha == 1.0 { product } else { product.mul(alpha)? })
    })
}

/// The product of quantized `a` and the second input as floats. `rest` holds the positions of that input's scale and
/// zero point, and of the bias.
fn to_floats(call: &Call<'_>, a: Tensor, [scale, zero_point, bias]: [usize; 3]) -> Result<Value> {
    let (b, scale) = (call.input(1)?, call.input(scale)?);
    let b = declare(b, quant(Some(scale), call.optional(zero_point), b.ty, -1)?)?;
    let depth = a.shape().last().copied().unwrap_or(1);
    let product = layer::input(a, &b, depth)?.matmul(&b)?;
    scale.like(call.optional(bias).map_or(Ok(product.clone()), |bias| product.add(&bias.tensor()?))?)
}

fn integer_to_float(call: &Call<'_>) -> Result<Value> {
    let (a, scale) = (call.input(0)?, call.input(2)?);
    ensure!(scale.is_single(), "the left side's scale has shape {:?}, and must be one value", scale.shape());
    to_floats(call, declare(a, quant(Some(scale), call.optional(4), a.ty, 0)?)?, [3, 5, 6])
}
