//! The attributes of a sliding window, which convolution and pooling share.

use crate::{
    error::{Result, bail, ensure},
    onnx::attributes::Attributes,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

#[derive(Clone)]
pub(super) struct WindowAttributes {
    pub auto_pad: AutoPad,
    pub kernel: Option<Vec<usize>>,
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
    pads: Option<Vec<usize>>,
}

/// The attributes, for an input with `N` spatial axes.
pub(super) struct Window<const N: usize> {
    pub kernel: [usize; N],
    pub stride: [usize; N],
    pub dilation: [usize; N],
    pub before: [usize; N],
    pub after: [usize; N],
}

impl WindowAttributes {
    pub fn read(attributes: &mut Attributes) -> Result<Self> {
        let modes = [
            ("NOTSET", AutoPad::Explicit),
            ("VALID", AutoPad::Valid),
            ("SAME_UPPER", AutoPad::SameUpper),
            ("SAME_LOWER", AutoPad::SameLower),
        ];
        let (auto_pad, pads) = (attributes.choice("auto_pad", &modes)?, attributes.sizes("pads")?);
        Ok(Self {
            auto_pad,
            kernel: attributes.sizes("kernel_shape")?,
            strides: attributes.sizes("strides")?,
            dilations: attributes.sizes("dilations")?,
            // Some exporters write both. `auto_pad` then wins, as in ONNX Runtime's pooling.
            pads: pads.filter(|_| auto_pad == AutoPad::Explicit),
        })
    }

    pub fn without_padding(&self) -> Self {
        Self { auto_pad: AutoPad::Valid, pads: None, ..self.clone() }
    }

    /// With the explicit padding only.
    pub fn stated<const N: usize>(&self, kernel: &[usize]) -> Result<Window<N>> {
        ensure!(
            self.kernel.as_ref().is_none_or(|own| own == kernel),
            "kernel_shape {:?} is not the weights' {kernel:?}",
            self.kernel
        );
        let pads = self.pads.clone().unwrap_or(vec![0; 2 * N]);
        ensure!(pads.len() == 2 * N, "pads {pads:?} are not two for each of {N} spatial axes");
        Ok(Window {
            kernel: per_axis("kernel sizes", Some(kernel), 1)?,
            stride: per_axis("strides", self.strides.as_deref(), 1)?,
            dilation: per_axis("dilations", self.dilations.as_deref(), 1)?,
            before: std::array::from_fn(|axis| pads[axis]),
            after: std::array::from_fn(|axis| pads[N + axis]),
        })
    }

    /// For a window that slides over `input`, the whole shape.
    pub fn over<const N: usize>(&self, input: &[usize], kernel: &[usize]) -> Result<Window<N>> {
        let mut window = self.stated::<N>(kernel)?;
        if matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower) {
            for (axis, &size) in input[2..].iter().enumerate() {
                let last_start = size.saturating_sub(1) / window.stride[axis].max(1) * window.stride[axis];
                window.split_padding(
                    axis,
                    last_start.saturating_add(window.span(axis)).saturating_sub(size),
                    self.auto_pad,
                );
            }
        }
        Ok(window)
    }
}

impl<const N: usize> Window<N> {
    pub fn span(&self, axis: usize) -> usize {
        self.kernel[axis].saturating_sub(1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// The odd position goes to the end only for `SAME_UPPER`.
    pub fn split_padding(&mut self, axis: usize, total: usize, auto_pad: AutoPad) {
        self.before[axis] = if auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        self.after[axis] = total - self.before[axis];
    }
}

pub(super) fn per_axis<const N: usize>(
    name: &str,
    values: Option<&[usize]>,
    default: usize,
) -> Result<[usize; N]> {
    values.map_or(Ok([default; N]), |values| {
        values
            .try_into()
            .or_else(|_| bail!(InvalidArgument, "{name} {values:?} are not one for each of {N} spatial axes"))
    })
}

/// Evaluates `$body` with `$n` as the number of spatial axes, and each name as that rank's item in its list.
macro_rules! by_rank {
    ($spatial:expr, $n:ident $(, $name:ident = [$one:expr, $two:expr, $three:expr])* => $body:expr) => {
        match $spatial {
            1 => { const $n: usize = 1; $(let $name = $one;)* $body }
            2 => { const $n: usize = 2; $(let $name = $two;)* $body }
            3 => { const $n: usize = 3; $(let $name = $three;)* $body }
            other => $crate::error::bail!(Unsupported, "a window has one to three spatial axes, not {other}"),
        }
    };
}

pub(super) use by_rank;
