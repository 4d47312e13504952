//! Deformable convolution: im2col at the positions that a tensor of offsets moves the taps to, and a matrix product.

use super::{
    Call, Kernel,
    call::counting,
    operator::single,
    sample::linear_samples,
    window::{Window, WindowAttributes, by_rank},
};
use crate::{
    error::{Result, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) fn deform_conv(attributes: &mut Attributes) -> Result<Kernel> {
    let window = WindowAttributes::read(attributes)?;
    let groups = [attributes.size("group")?.unwrap_or(1), attributes.size("offset_group")?.unwrap_or(1)];
    single(move |call| {
        let (x, weights) = (call.input(0)?.shape(), call.input(1)?.shape());
        ensure!(
            x.len() > 2
                && weights.len() == x.len()
                && groups.iter().all(|&count| count > 0 && x[1].is_multiple_of(count))
                && weights[1] == x[1] / groups[0]
                && weights[0].is_multiple_of(groups[0]),
            "weights of shape {weights:?} do not fit images of shape {x:?} in {} groups and {} offset groups",
            groups[0],
            groups[1]
        );
        by_rank!(x.len() - 2, N => convolve(call, &window.over::<N>(x, &weights[2..])?, groups))
    })
}

fn convolve<const N: usize>(call: &Call<'_>, window: &Window<N>, groups: [usize; 2]) -> Result<Value> {
    let real = |value: &Value| value.tensor()?.dequantize();
    let (x, weights, offsets) = (real(call.input(0)?)?, real(call.input(1)?)?, real(call.input(2)?)?);
    let ([groups, offset_groups], filters) = (groups, weights.shape()[0]);
    let (batch, channels, spatial) = (x.shape()[0], x.shape()[1], &x.shape()[2..]);
    let outputs: [usize; N] = std::array::from_fn(|axis| {
        let padded = spatial[axis].saturating_add(window.before[axis]).saturating_add(window.after[axis]);
        let starts = padded.checked_sub(window.span(axis));
        starts.and_then(|starts| starts.checked_div(window.stride[axis])).map_or(0, |last| last + 1)
    });
    let taps = window.kernel.iter().product::<usize>();
    let check_shape = |name: &str, shape: &[usize], per_tap: usize| {
        let wanted = [&[batch, offset_groups.saturating_mul(taps * per_tap)][..], &outputs].concat();
        ensure!(shape == wanted, "the {name} has shape {shape:?}, and must be {wanted:?}");
        Ok(())
    };
    check_shape("offset", offsets.shape(), N)?;
    let (images, windows) = (batch * offset_groups, outputs.iter().product::<usize>());

    // Each offset group is sampled as an image of its own.
    let offsets = offsets.reshape([images, taps, N, windows])?;
    let position = |axis: usize| {
        let own = offsets.slice(2, axis as isize..=axis as isize)?;
        let tap = counting(call.device, window.kernel[axis], 2 * N - 1 - axis)?;
        let start = counting(call.device, outputs[axis], N - 1 - axis)?;
        let fixed = tap.mul(window.dilation[axis] as f32)?.add(&start.mul(window.stride[axis] as f32)?)?;
        own.reshape([&[images][..], &window.kernel, &outputs].concat())?
            .add(&fixed.sub(window.before[axis] as f32)?)?
            .reshape([images, taps * windows, 1])
    };
    let at = (0..N).map(position).collect::<Result<Vec<_>>>()?;
    let mut samples =
        linear_samples(&x.reshape([&[images, channels / offset_groups], spatial].concat())?, &at)?;
    if let Some(mask) = call.optional(4) {
        check_shape("mask", mask.shape(), 1)?;
        samples = samples.mul(&real(mask)?.reshape([images, taps * windows, 1])?)?;
    }

    let depth = channels / groups * taps;
    let columns = samples.transpose(1, 2)?.reshape([batch, groups, depth, windows])?;
    let sums = weights.reshape([groups, filters / groups, depth])?.matmul(&columns)?;
    let mut y = sums.reshape([batch, filters, windows])?;
    if let Some(bias) = call.optional(3) {
        ensure!(
            bias.shape() == [filters],
            "a bias of shape {:?} does not fit {filters} filters",
            bias.shape()
        );
        y = y.add(&real(bias)?.reshape([filters, 1])?)?;
    }
    call.input(0)?.like(y.reshape([&[batch, filters][..], &outputs].concat())?)
}
