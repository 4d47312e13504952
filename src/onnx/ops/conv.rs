//! Convolution in all its forms, and Col2Im.

use super::{
    Kernel, Operator, Output,
    call::{declare, quant, sizes},
    layer,
    operator::{op, single},
    window::{AutoPad, Window, WindowAttributes, by_rank, per_axis},
};
use crate::{
    Conv, DType, Patches, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Conv", |attributes| float(attributes, false)).since(1).note("1-D to 3-D"),
    op("ConvTranspose", |attributes| float(attributes, true)).since(1),
    op("ConvInteger", integer),
    op("QLinearConv", quantized),
    op("Col2Im", col2im).host(&[1, 2]),
];

struct Layer {
    window: WindowAttributes,
    groups: usize,
    /// `output_padding` and `output_shape`.
    transposed: Option<[Option<Vec<usize>>; 2]>,
}

/// The form of a layer's result.
enum Gives<'a> {
    Sums,
    Floats(ElementType),
    Quantized(&'a Output),
}

impl Layer {
    fn read(attributes: &mut Attributes, transposed: bool) -> Result<Self> {
        let transposed = if transposed {
            Some([attributes.sizes("output_padding")?, attributes.sizes("output_shape")?])
        } else {
            None
        };
        Ok(Self {
            window: WindowAttributes::read(attributes)?,
            groups: sizes(&[attributes.int("group").unwrap_or(1)])?[0],
            transposed,
        })
    }

    /// The products in one sum.
    fn depth(&self, weights: &Tensor) -> usize {
        let filters = match (&self.transposed, weights.shape()) {
            (None, &[filters, ..]) => filters,
            (Some(_), &[_, each, ..]) => each.saturating_mul(self.groups),
            _ => 1,
        };
        weights.shape().iter().product::<usize>() / filters.max(1)
    }

    fn run(&self, x: &Tensor, weights: &Tensor, bias: Option<&Tensor>, gives: &Gives<'_>) -> Result<Value> {
        ensure!(
            x.shape().len() == weights.shape().len(),
            "input {:?} and weights {:?} differ in their number of axes",
            x.shape(),
            weights.shape()
        );
        by_rank!(x.shape().len().saturating_sub(2), N,
            forward = [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d],
            backward = [Tensor::conv_transpose1d, Tensor::conv_transpose2d, Tensor::conv_transpose3d]
        => {
            let conv = bias.into_iter().fold(self.options::<N>(x.shape(), &weights.shape()[2..])?, Conv::bias);
            let (ty, conv) = match *gives {
                Gives::Sums => (ElementType::I32, conv.output_dtype(DType::I32)),
                Gives::Floats(ty) => (ty, conv),
                Gives::Quantized(output) => (output.ty, output.apply(conv, Conv::clamp, Conv::output)),
            };
            Value::new(ty, if self.transposed.is_some() { backward(x, weights, &conv) } else { forward(x, weights, &conv) }?)
        })
    }

    fn options<const N: usize>(&self, input: &[usize], kernel: &[usize]) -> Result<Conv<N>> {
        let (window, extra) = match &self.transposed {
            None => (self.window.over(input, kernel)?, [0; N]),
            Some([padding, shape]) => {
                self.transposed_window(input, kernel, padding.as_deref(), shape.as_deref())?
            }
        };
        Ok(Conv::new()
            .stride(window.stride)
            .dilation(window.dilation)
            .padding_sides(window.before, window.after)
            .output_padding(extra)
            .groups(self.groups))
    }

    /// The window and the output padding. Where the output's size is given, the padding follows from it.
    fn transposed_window<const N: usize>(
        &self,
        input: &[usize],
        kernel: &[usize],
        padding: Option<&[usize]>,
        shape: Option<&[usize]>,
    ) -> Result<(Window<N>, [usize; N])> {
        let (mut window, mut extra) =
            (self.window.stated::<N>(kernel)?, per_axis::<N>("output paddings", padding, 0)?);
        let wanted = match (shape, self.window.auto_pad) {
            (Some(shape), _) => {
                per_axis::<N>("output sizes", Some(&shape[if shape.len() == N + 2 { 2 } else { 0 }..]), 0)?
            }
            (None, AutoPad::SameUpper | AutoPad::SameLower) => {
                std::array::from_fn(|axis| input[axis + 2].saturating_mul(window.stride[axis]))
            }
            (None, AutoPad::Explicit | AutoPad::Valid) => return Ok((window, extra)),
        };
        for axis in 0..N {
            let full = input[axis + 2]
                .saturating_sub(1)
                .saturating_mul(window.stride[axis])
                .saturating_add(window.span(axis))
                .saturating_add(extra[axis]);
            window.split_padding(axis, full.saturating_sub(wanted[axis]), self.window.auto_pad);
            extra[axis] += wanted[axis].saturating_sub(full);
        }
        Ok((window, extra))
    }
}

pub(super) fn float(attributes: &mut Attributes, transposed: bool) -> Result<Kernel> {
    let conv = Layer::read(attributes, transposed)?;
    single(move |call| {
        let weights = layer::operand(call.input(1)?, Some(transposed.into()))?;
        let x = layer::input(layer::operand(call.input(0)?, None)?, &weights, conv.depth(&weights))?;
        let bias = call.optional(2).map(|bias| layer::bias(bias, &x, &weights)).transpose()?;
        let output = layer::output(call.output.as_ref(), &x, &weights, bias.as_ref().zip(call.optional(2)))?;
        conv.run(
            &x,
            &weights,
            bias.as_ref(),
            &output.map_or(Gives::Floats(call.input(0)?.ty), Gives::Quantized),
        )
    })
}

fn integer(attributes: &mut Attributes) -> Result<Kernel> {
    let conv = Layer::read(attributes, false)?;
    single(move |call| {
        let centered = |position: usize| {
            call.input(position).and_then(|x| declare(x, quant(None, call.optional(position + 2), x.ty, 0)?))
        };
        conv.run(&centered(0)?, &centered(1)?, None, &Gives::Sums)
    })
}

fn quantized(attributes: &mut Attributes) -> Result<Kernel> {
    let conv = Layer::read(attributes, false)?;
    single(move |call| {
        let (weights, output) = (call.quantized(3, 0)?, call.output_at(6, ElementType::U8)?);
        let (scales, depth) = ([call.input(1)?, call.input(4)?], conv.depth(&weights));
        let (x, bias) =
            layer::quantized_operands(call.quantized(0, 1)?, &weights, call.optional(8), scales, depth)?;
        conv.run(&x, &weights, bias.as_ref(), &Gives::Quantized(&output))
    })
}

fn col2im(attributes: &mut Attributes) -> Result<Kernel> {
    let attributes = WindowAttributes::read(attributes)?;
    single(move |call| {
        let (x, image, block) =
            (call.input(0)?, sizes(&call.input(1)?.integers()?)?, sizes(&call.input(2)?.integers()?)?);
        by_rank!(image.len(), N => {
            let Window { kernel, stride, dilation, before, after } = attributes.stated::<N>(&block)?;
            let patches = Patches::new(kernel).stride(stride).dilation(dilation).padding_sides(before, after);
            x.like(x.plain()?.col2im(per_axis::<N>("image sizes", Some(&image), 0)?, &patches)?)
        })
    })
}
