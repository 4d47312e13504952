//! Weights in the order that a kernel reads them. `wgsl/conv/pack.wgsl` gives the layouts.

use super::phases::period;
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
    kernel::{
        array::{Array, Layout},
        encoding::Encoding,
        gemm::{problem::Blocks, table::WeightSums},
        reduce::reduce,
        relayout::relayout,
        window::per_axis,
        workgroups_for,
    },
    op::{conv::ConvShape, reduce::Reduction, window::Axis},
    shape::Shape,
};

static PACK: Kernel = Kernel {
    name: "conv_pack",
    code: Code::Wgsl(&[wgsl!("position"), wgsl!("conv/pack")]),
    bindings: &[Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed kernel: UVec3,
        pushed quads: u32,
        pushed periods: UVec3,
        pushed out_channels: u32,
        pushed first_tap: UVec3,
        pushed group_in: u32,
        pushed stored_taps: UVec3,
        pushed group_out: u32,
        pushed block_groups: u32,
        pushed block_lanes: u32,
        pushed transposed: u32,
        pushed unfolded_taps: u32,
        pushed direct: u32,
        pushed entries: u32,
    }
}

pub(super) fn variants() -> [Variant; 3] {
    [DType::F32, DType::F16, DType::I8].map(|dtype| PACK.variant().element("w", dtype))
}

pub(super) struct Filter {
    /// `[phase * channel, depth]`, or for the direct kernel `[depth, channel]`.
    pub packed: Array,
    is_direct: bool,
}

impl Filter {
    /// The direct kernel has no `blocks`. The packed copy is cached with the weights, so only their first convolution makes it.
    pub fn pack(
        stream: &Stream,
        weights: &Array,
        shape: &ConvShape,
        blocks: Option<Blocks>,
        phases: usize,
    ) -> Result<Self> {
        let (channels, axes) = (shape.out_channels(), &shape.window.axes);
        let packed_shape = Shape::new(match blocks {
            Some(blocks) => [phases.saturating_mul(channels), blocks.depth],
            None => [shape.depth(), channels.next_multiple_of(4)],
        })?;
        let filter = |buffer| Self {
            packed: Array::dense(buffer, packed_shape.clone(), weights.dtype.stored()),
            is_direct: blocks.is_none(),
        };
        let weights = relayout(stream, weights, Layout::Dense)?;
        if blocks.is_some_and(|blocks| [blocks.lanes, blocks.depth] == [shape.group_in; 2])
            && !shape.is_transposed()
        {
            // The weights of a pointwise layer are often in the kernel's layout already, and need no copy.
            return Ok(filter(weights.buffer));
        }

        let period = |axis: &Axis| if phases > 1 { period(axis) } else { 1 };
        // The shader's padding, `kernel - 1 - pad_before`, modulo the period.
        let first_tap = |axis: &Axis| {
            (axis.kernel - 1 + period(axis) - axis.slide.pad_before % period(axis)) % period(axis)
        };
        let mut stored_taps = per_axis(axes, 1, |axis| axis.kernel.div_ceil(period(axis)));
        stored_taps.0[0] = blocks.map_or(stored_taps.0[0], |blocks| blocks.row_taps as u32);
        // Padding holds the zero points. Where those are all 0, the copy need not depend on the scales.
        let own = weights.encoding_or_identity(stream)?;
        let zeros = if own.symmetric { Encoding::identity(stream, DType::I8)? } else { own };
        let quads = packed_shape.elements() / 4;
        let params = Params {
            kernel: per_axis(axes, 1, |axis| axis.kernel),
            quads: quads as u32,
            periods: per_axis(axes, 1, period),
            out_channels: channels as u32,
            first_tap: per_axis(axes, 0, first_tap),
            group_in: shape.group_in as u32,
            stored_taps,
            group_out: shape.group_out as u32,
            block_groups: blocks.map_or(1, |blocks| blocks.groups) as u32,
            block_lanes: blocks.map_or(shape.group_in, |blocks| blocks.lanes) as u32,
            transposed: shape.is_transposed().into(),
            unfolded_taps: shape.unfolded_taps as u32,
            direct: blocks.is_none().into(),
            entries: zeros.entries as u32,
        };
        let sources = [&weights.buffer, &zeros.table];
        let pack = |stream: &Stream| {
            let packed = Array::allocate(stream, packed_shape.clone(), weights.dtype, Layout::Dense)?;
            let variant = PACK.variant().element("w", weights.dtype);
            Ok(packed.fill(stream, variant, params, &sources, workgroups_for(quads))?.buffer)
        };
        stream.derived("filter", &sources, params.key(), pack).map(filter)
    }

    /// The sum of the stored bytes of each phase of each output channel.
    pub fn sums(&self, stream: &Stream, channels: usize) -> Result<WeightSums> {
        let Self { packed, is_direct } = self;
        let buffer = stream.derived("sums", &[&packed.buffer], vec![packed.shape[0] as u64], |stream| {
            let shape = Shape::new([packed.shape[usize::from(*is_direct)]])?;
            Ok(reduce(stream, packed, Reduction::Sum, 0.0, &[*is_direct, !is_direct], shape)?.buffer)
        })?;
        Ok(WeightSums { buffer, summed: packed.shape[usize::from(!is_direct)], pitch: channels })
    }
}
