//! Pooling, by window and over whole images.

use super::{
    Call, Kernel, Operator, Output,
    call::layer_operand,
    op, single,
    window::{Window, WindowAttributes, by_rank},
};
use crate::{
    Axes, Pool, Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("MaxPool", max).note("without the indices"),
    op("AveragePool", average),
    op("GlobalAveragePool", |_| single(|call| global(call.input(0)?, |x, axes| x.mean(axes)))).since(1),
    op("GlobalMaxPool", |_| single(|call| global(call.input(0)?, |x, axes| x.max(axes)))).since(1),
    op("GlobalLpPool", global_norm).since(2),
    op("QLinearAveragePool", quantized_average).microsoft(),
    op("QLinearGlobalAveragePool", quantized_global_average).microsoft(),
];

struct Pooling {
    window: WindowAttributes,
    kernel: Vec<usize>,
    ceil_mode: bool,
    /// For an average, whether it counts the padding.
    average: Option<bool>,
}

impl Pooling {
    fn read(attributes: &mut Attributes, average: bool) -> Result<Self> {
        let window = WindowAttributes::read(attributes)?;
        let Some(kernel) = window.kernel.clone() else { bail!(Unsupported, "no attribute kernel_shape") };
        let average = average.then(|| attributes.flag("count_include_pad", false));
        Ok(Self { window, kernel, ceil_mode: attributes.flag("ceil_mode", false), average })
    }

    fn run(&self, x: &Tensor, output: Option<&Output>) -> Result<Tensor> {
        by_rank!(x.shape().len().saturating_sub(2), N,
            max = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d],
            average = [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d]
        => {
            let Window { kernel, stride, dilation, before, after } = self.window.over::<N>(x.shape(), &self.kernel)?;
            let pool = Pool::new(kernel).stride(stride).dilation(dilation).padding_sides(before, after).ceil_mode(self.ceil_mode);
            let pool = output.iter().fold(pool, |pool, output| pool.output(output.quant.clone()));
            match self.average {
                Some(counts_padding) => average(x, &pool.count_padding(counts_padding)),
                None => max(x, &pool),
            }
        })
    }

    fn quantized(&self, x: &Tensor, output: &Output) -> Result<Value> {
        let y = self.run(x, Some(output))?;
        Value::new(output.ty, output.bounds.map_or(Ok(y.clone()), |(low, high)| y.clamp(low, high))?)
    }
}

fn max(attributes: &mut Attributes) -> Result<Kernel> {
    // It orders the indices alone.
    attributes.without_effect(&["storage_order"]);
    let pooling = Pooling::read(attributes, false)?;
    single(move |call| {
        let x = call.input(0)?;
        let keeps_scale =
            x.held()?.quant().is_some_and(|quant| quant.axis().is_none() && quant.dtype() == x.ty.dtype());
        x.like(pooling.run(&if keeps_scale { x.held()? } else { layer_operand(x, None)? }, None)?)
    })
}

fn average(attributes: &mut Attributes) -> Result<Kernel> {
    let pooling = Pooling::read(attributes, true)?;
    single(move |call| match (call.input(0)?, &call.output) {
        (x, Some(output)) => pooling.quantized(&layer_operand(x, None)?, output),
        (x, None) => x.like(pooling.run(&x.plain()?, None)?),
    })
}

fn spatial_axes(x: &Tensor) -> Axes {
    Axes::from((2..x.shape().len() as isize).collect::<Vec<_>>()).keep()
}

fn global(x: &Value, reduce: impl Fn(&Tensor, Axes) -> Result<Tensor>) -> Result<Value> {
    let tensor = x.tensor()?;
    x.like(reduce(&tensor, spatial_axes(&tensor))?)
}

fn global_norm(attributes: &mut Attributes) -> Result<Kernel> {
    let p = attributes.int("p").unwrap_or(2) as f32;
    single(move |call| {
        global(call.input(0)?, |x, axes| x.dequantize()?.abs()?.pow(p)?.sum(axes)?.pow(p.recip()))
    })
}

fn quantized_operands(call: &Call<'_>) -> Result<(Tensor, Output)> {
    Ok((call.quantized(0, 1)?, call.output_at(3, call.input(0)?.ty)?))
}

fn quantized_average(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("channels_last", 0)?;
    let pooling = Pooling::read(attributes, true)?;
    single(move |call| quantized_operands(call).and_then(|(x, output)| pooling.quantized(&x, &output)))
}

fn quantized_global_average(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("channels_last", 0)?;
    single(|call| {
        let (x, output) = quantized_operands(call)?;
        Value::new(output.ty, x.mean(spatial_axes(&x))?.quantize(output.quant)?)
    })
}
