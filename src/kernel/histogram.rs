//! Histograms, for calibration.

use super::array::{Array, Layout};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::quant::HISTOGRAM_BINS,
    shape::Shape,
};

static HISTOGRAM: Kernel = Kernel {
    name: "histogram",
    code: Code::Wgsl(&[wgsl!("histogram")]),
    bindings: &[Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed elements: u32,
        pushed span: u32,
        pushed low: f32,
        pushed bins_per_unit: f32,
    }
}

/// The elements that one workgroup counts.
const SPAN: usize = 1 << 16;

fn variant() -> Variant {
    HISTOGRAM.variant().constant("BINS", HISTOGRAM_BINS as u32)
}

pub(super) fn variants() -> Vec<Variant> {
    vec![variant()]
}

pub(super) fn histograms(stream: &Stream, x: &Array, low: f32, high: f32) -> Result<Array> {
    let (elements, bins_per_unit) =
        (x.shape.elements(), (HISTOGRAM_BINS as f32 / (high - low)).min(f32::MAX));
    let (params, stretches) = (
        Params { elements: elements as u32, span: SPAN as u32, low, bins_per_unit },
        elements.div_ceil(SPAN),
    );
    let y = Array::allocate(stream, Shape::new([stretches, HISTOGRAM_BINS])?, DType::I32, Layout::Dense)?;
    y.fill(stream, variant(), params, &[&x.buffer], stretches)
}
