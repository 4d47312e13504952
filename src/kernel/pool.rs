//! Max and average pooling.

use super::{
    array::{Array, Layout},
    encoding::Encoding,
    relayout::relayout,
    window::{WindowParams, per_axis},
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, UVec3, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::{pool::Pooling, window::Window},
};

static POOL: Kernel = Kernel {
    name: "pool",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("position"), wgsl!("window"), wgsl!("pool")]),
    bindings: &[Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        fixed window: WindowParams,
        pushed padded_size: UVec3,
        fixed pitch: u32,
        fixed pooling: u32,
        fixed rescale: u32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    [DType::F32, DType::F16, DType::I8].map(|dtype| POOL.variant().element("x", dtype)).into()
}

/// Pools floats, or bytes with one scale. Bytes keep their type and encoding unless `output` gives others.
pub(crate) fn pool(
    stream: &Stream,
    x: &Array,
    window: &Window,
    pooling: Pooling,
    output: Option<(DType, Encoding)>,
) -> Result<Array> {
    let x = relayout(stream, x, Layout::ChannelsLast)?;
    let (dtype, encoding) =
        output.map_or((x.dtype, x.encoding.clone()), |(dtype, encoding)| (dtype, Some(encoding)));
    let shape = window.output_shape(x.shape[0], x.shape[1])?;
    let y = Array::allocate(stream, shape, dtype, Layout::ChannelsLast)?.encoded(encoding);
    let tables = [x.encoding_or_identity(stream)?.table, y.encoding_or_identity(stream)?.table];
    let params = Params {
        window: WindowParams::new(window, x.shape[0]),
        padded_size: per_axis(&window.axes, 1, |axis| {
            axis.input + axis.slide.pad_before + axis.slide.pad_after
        }),
        pitch: (x.pitch() / 4) as u32,
        pooling: pooling as u32,
        rescale: (tables[0].id() != tables[1].id()).into(),
    };
    let workgroups = workgroups_for(y.quads());
    stream.announce(window.operations(x.shape[0] * x.shape[1]));
    y.fill(
        stream,
        POOL.variant().element("x", x.dtype),
        params,
        &[&x.buffer, &tables[0], &tables[1]],
        workgroups,
    )
}
