//! Pooling, by window and over whole images.

use super::{
    Call, Kernel, Operator, Output, layer,
    operator::{op, single},
    taps,
    window::{Window, WindowAttributes, by_rank},
};
use crate::{
    Axes, Padding, Pool, Tensor,
    error::{Result, bail},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
    op::{
        pool::MAX_TAPS,
        window::{self, Mode, Slide},
    },
    shape::Shape,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("MaxPool", max).outputs(2),
    op("AveragePool", average),
    op("LpPool", norm),
    op("GlobalAveragePool", |_| single(|call| global(call, Value::tensor, |x, axes| x.mean(axes)))).since(1),
    op("GlobalMaxPool", |_| single(|call| global(call, Value::monotonic, |x, axes| x.max(axes)))).since(1),
    op("GlobalLpPool", global_norm).since(2),
    op("QLinearAveragePool", quantized_average).microsoft(),
    op("QLinearGlobalAveragePool", quantized_global_average).microsoft(),
];

struct Pooling {
    window: WindowAttributes,
    kernel: Vec<usize>,
    ceil_mode: bool,
    /// For an average, whether it counts the padding. `None` for a maximum.
    average: Option<bool>,
}

impl Pooling {
    fn read(attributes: &mut Attributes, average: bool) -> Result<Self> {
        let window = WindowAttributes::read(attributes)?;
        let Some(kernel) = window.kernel.clone() else { bail!(Unsupported, "no attribute kernel_shape") };
        let average = average.then(|| attributes.flag("count_include_pad", false));
        Ok(Self { window, kernel, ceil_mode: attributes.flag("ceil_mode", false), average })
    }

    fn geometry(&self, x: &Tensor) -> Result<window::Window> {
        by_rank!(x.shape().len().saturating_sub(2), N => {
            let Window { kernel, stride, dilation, before, after } = self.window.over::<N>(x.shape(), &self.kernel)?;
            let slides: [Slide; N] = std::array::from_fn(|axis| Slide {
                stride: stride[axis],
                dilation: dilation[axis],
                pad_before: before[axis],
                pad_after: after[axis],
                output_padding: 0,
            });
            window::Window::new(&Shape::new(x.shape())?, &kernel, &slides, if self.ceil_mode { Mode::Ceil } else { Mode::Floor })
        })
    }

    fn run(&self, x: &Tensor, output: Option<&Output>) -> Result<Tensor> {
        let window = self.geometry(x)?;
        if window.taps() <= MAX_TAPS {
            return self.kernel(x, &window.axes, output);
        }
        // Both a maximum and an average can be taken along one axis at a time.
        let mut y = x.dequantize()?;
        for (index, axis) in window.axes.iter().enumerate() {
            let mut axes = vec![window::Axis { kernel: 1, slide: Slide::UNIT, ..*axis }; window.axes.len()];
            axes[index] = *axis;
            y = if axis.kernel <= MAX_TAPS {
                self.kernel(&y, &axes, None)
            } else {
                taps::pool_axis(&y, index + 2, axis, self.average)
            }?;
        }
        output.map_or(Ok(y.clone()), |output| y.quantize(output.quant.clone()))
    }

    /// One dispatch of the pooling kernel.
    fn kernel(&self, x: &Tensor, axes: &[window::Axis], output: Option<&Output>) -> Result<Tensor> {
        by_rank!(axes.len(), N,
            max = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d],
            average = [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d]
        => {
            let each = |field: fn(&window::Axis) -> usize| std::array::from_fn::<_, N, _>(|axis| field(&axes[axis]));
            let pool = Pool::new(each(|axis| axis.kernel))
                .stride(each(|axis| axis.slide.stride))
                .dilation(each(|axis| axis.slide.dilation))
                .padding_sides(each(|axis| axis.slide.pad_before), each(|axis| axis.slide.pad_after))
                .ceil_mode(self.ceil_mode);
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
    let (column_major, wants_indices) =
        (attributes.flag("storage_order", false), attributes.outputs.get(1) == Some(&true));
    let pooling = Pooling::read(attributes, false)?;
    Ok(Box::new(move |call| {
        let (x, held) = (call.input(0)?, call.input(0)?.held()?);
        let window = pooling.geometry(&held)?;
        // Integers keep their quantization for the `DequantizeLinear` that follows.
        let keeps_scale = window.taps() <= MAX_TAPS
            && held.quant().is_some_and(|quant| quant.axis().is_none() && quant.dtype() == x.ty.dtype());
        let input = if keeps_scale { held } else { layer::operand(&x.like(x.monotonic()?)?, None)? };
        let indices = wants_indices
            .then(|| Value::new(ElementType::I64, taps::argmax(&x.tensor()?, &window, column_major)?));
        [x.like(pooling.run(&input, None)?)].into_iter().chain(indices).collect()
    }))
}

fn average(attributes: &mut Attributes) -> Result<Kernel> {
    let pooling = Pooling::read(attributes, true)?;
    single(move |call| match (call.input(0)?, &call.output) {
        (x, Some(output)) => pooling.quantized(&layer::operand(x, None)?, output),
        (x, None) => x.like(pooling.run(&x.plain()?, None)?),
    })
}

fn norm(attributes: &mut Attributes) -> Result<Kernel> {
    let p = attributes.int("p").unwrap_or(2) as f32;
    let pooling = Pooling { average: Some(true), ..Pooling::read(attributes, false)? };
    single(move |call| {
        let powers = call.input(0)?.tensor()?.dequantize()?.abs()?.pow(p)?;
        // With enough padding for an overhanging window, every average has the same divisor.
        let window = pooling.geometry(&powers)?;
        let padding = window.axes.iter().map(|window::Axis { input, output, kernel, slide }| {
            let end = (output - 1) * slide.stride + (kernel - 1) * slide.dilation + 1;
            (slide.pad_before, end.saturating_sub(input + slide.pad_before))
        });
        let padded =
            powers.pad(Vec::from_iter([(0, 0); 2].into_iter().chain(padding)), Padding::Constant(0.0))?;
        let unpadded = Pooling {
            window: pooling.window.without_padding(),
            kernel: pooling.kernel.clone(),
            ceil_mode: false,
            ..pooling
        };
        call.input(0)?.like(unpadded.run(&padded, None)?.mul(window.taps() as f32)?.pow(p.recip())?)
    })
}

fn spatial_axes(x: &Tensor) -> Axes {
    Axes::from((2..x.shape().len() as isize).collect::<Vec<_>>()).keep()
}

fn global(
    call: &Call<'_>,
    form: fn(&Value) -> Result<Tensor>,
    reduce: impl Fn(&Tensor, Axes) -> Result<Tensor>,
) -> Result<Value> {
    let x = form(call.input(0)?)?;
    call.input(0)?.like(reduce(&x, spatial_axes(&x))?)
}

fn global_norm(attributes: &mut Attributes) -> Result<Kernel> {
    let p = attributes.int("p").unwrap_or(2) as f32;
    single(move |call| {
        global(call, Value::tensor, |x, axes| x.dequantize()?.abs()?.pow(p)?.sum(axes)?.pow(p.recip()))
    })
}

/// Runs a `QLinear` pooling operator, whose input may have its channels last.
fn in_channel_order(
    call: &Call<'_>,
    channels_last: bool,
    pool: impl Fn(&Tensor, &Output) -> Result<Value>,
) -> Result<Value> {
    let (x, output) = (call.quantized(0, 1)?, call.output_at(3, call.input(0)?.ty)?);
    let last = x.shape().len() as isize - 1;
    if !channels_last {
        return pool(&x, &output);
    }
    let y = pool(&x.permute(Vec::from_iter([0, last].into_iter().chain(1..last)))?, &output)?;
    y.like(y.held()?.permute(Vec::from_iter([0].into_iter().chain(2..=last).chain([1])))?)
}

fn quantized_average(attributes: &mut Attributes) -> Result<Kernel> {
    let (channels_last, pooling) =
        (attributes.flag("channels_last", false), Pooling::read(attributes, true)?);
    single(move |call| in_channel_order(call, channels_last, |x, output| pooling.quantized(x, output)))
}

fn quantized_global_average(attributes: &mut Attributes) -> Result<Kernel> {
    let channels_last = attributes.flag("channels_last", false);
    let pool = |x: &Tensor, output: &Output| {
        Value::new(output.ty, x.mean(spatial_axes(x))?.quantize(output.quant.clone())?)
    };
    single(move |call| in_channel_order(call, channels_last, pool))
}
