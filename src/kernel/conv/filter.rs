//! Weights in the order that a kernel reads them. `wgsl/conv/pack.wgsl` gives the layouts.

use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    kernel::{
        array::{Array, Layout, pitch},
        reduce::reduce,
        relayout::relayout,
        workgroups_for,
    },
    op::{conv::ConvShape, reduce::Reduction},
    shape::Shape,
};

static PACK: Kernel = Kernel {
    name: "conv_pack",
    code: Code::Wgsl(&[wgsl!("conv/pack")]),
    bindings: &[Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed quads: u32,
        pushed out_channels: u32,
        pushed group_in: u32,
        pushed group_out: u32,
        pushed block_groups: u32,
        pushed block_lanes: u32,
        pushed row_taps: u32,
        pushed padded_taps: u32,
        pushed rows: u32,
        pushed transposed: u32,
        pushed unfolded_taps: u32,
        pushed direct: u32,
    }
}

pub(super) fn variants() -> [Variant; 3] {
    [DType::F32, DType::F16, DType::I8].map(|dtype| PACK.variant().element("w", dtype))
}

/// How a tiled kernel sees the groups: as blocks, each a dense product of its own.
///
/// A block must start on a chunk of the input and on a quad of the output. Small groups of bytes get there
/// by sharing a block, whose weights are zero between different groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Blocks {
    /// Groups in a block. The last block may have fewer.
    pub groups: usize,
    /// Input channels in a block, with padding.
    pub lanes: usize,
    /// Output quads in a block.
    pub quads: usize,
    /// Taps in a kernel row, with padding.
    pub row_taps: usize,
}

impl Blocks {
    /// The smallest blocks of bytes that have at least `lanes` inputs, or one block for all groups.
    pub fn of_bytes(shape: &ConvShape, lanes: usize) -> Self {
        let fits = |groups: &usize| {
            let inputs = groups * shape.group_in;
            inputs >= lanes && inputs.is_multiple_of(16) && (groups * shape.group_out).is_multiple_of(4)
        };
        let groups = (0..6).map(|power| 1 << power).take_while(|&groups| groups < shape.groups).find(fits);
        Self::new(shape, groups.unwrap_or(shape.groups), DType::I8)
    }

    /// One block for each group of floats, if the groups are aligned.
    pub fn of_floats(shape: &ConvShape) -> Option<Self> {
        let aligned = shape.group_in.is_multiple_of(4) && shape.group_out.is_multiple_of(4);
        (shape.groups == 1 || aligned).then(|| Self::new(shape, 1, DType::F32))
    }

    fn new(shape: &ConvShape, groups: usize, input: DType) -> Self {
        let lanes = pitch(input, groups * shape.group_in);
        // With at most four int8 channels, one 16-byte load reads four kernel positions.
        let row_taps = row_taps(shape).next_multiple_of(if input.is_byte() && lanes == 4 { 4 } else { 1 });
        Self { groups, lanes, quads: (groups * shape.group_out).div_ceil(4), row_taps }
    }

    /// Weights for each output channel, with padding.
    pub fn depth(&self, shape: &ConvShape) -> usize {
        (shape.window.taps() / row_taps(shape)).saturating_mul(self.row_taps).saturating_mul(self.lanes)
    }
}

fn row_taps(shape: &ConvShape) -> usize {
    shape.window.axes.last().map_or(1, |axis| axis.kernel)
}

pub(super) struct Filter {
    /// `[channel, depth]`, or without blocks `[depth, channel]`.
    pub packed: Array,
    /// `None` for the direct kernel.
    pub blocks: Option<Blocks>,
}

impl Filter {
    /// The packed copy is cached with the weights, so only their first convolution makes it.
    pub fn pack(stream: &Stream, weights: &Array, shape: &ConvShape, blocks: Option<Blocks>) -> Result<Self> {
        let channels = shape.matrices * shape.out_channels();
        let packed_shape = Shape::new(match blocks {
            Some(blocks) => [channels, blocks.depth(shape)],
            None => [shape.depth(), channels.next_multiple_of(4)],
        })?;
        let quads = packed_shape.elements() / 4;
        let params = Params {
            quads: quads as u32,
            out_channels: channels as u32,
            group_in: shape.group_in as u32,
            group_out: (shape.matrices * shape.group_out) as u32,
            block_groups: blocks.map_or(1, |blocks| blocks.groups) as u32,
            block_lanes: blocks.map_or(shape.group_in, |blocks| blocks.lanes) as u32,
            row_taps: row_taps(shape) as u32,
            padded_taps: blocks.map_or(row_taps(shape), |blocks| blocks.row_taps) as u32,
            rows: (shape.window.taps() / row_taps(shape)) as u32,
            transposed: shape.is_transposed().into(),
            unfolded_taps: shape.unfolded_taps as u32,
            direct: blocks.is_none().into(),
        };
        let weights = relayout(stream, weights, Layout::Dense)?;
        if blocks
            .is_some_and(|blocks| blocks.lanes == shape.group_in && blocks.depth(shape) == shape.group_in)
            && !shape.is_transposed()
        {
            // The weights of a pointwise layer are often in the kernel's layout already, and need no copy.
            return Ok(Self {
                packed: Array::dense(weights.buffer, packed_shape, weights.dtype.stored()),
                blocks,
            });
        }
        let buffer = stream.derived("filter", &[&weights.buffer], params.key(), |stream| {
            let packed = Array::allocate(stream, packed_shape.clone(), weights.dtype, Layout::Dense)?;
            let variant = PACK.variant().element("w", weights.dtype);
            Ok(packed.fill(stream, variant, params, &[&weights.buffer], workgroups_for(quads))?.buffer)
        })?;
        Ok(Self { packed: Array::dense(buffer, packed_shape, weights.dtype.stored()), blocks })
    }

    /// The sum of each output channel's stored bytes.
    pub fn sums(&self, stream: &Stream) -> Result<Buffer> {
        stream.derived("sums", &[&self.packed.buffer], vec![self.packed.shape[0] as u64], |stream| {
            let by_rows = self.blocks.is_some();
            let shape = Shape::new([self.packed.shape[usize::from(!by_rows)]])?;
            Ok(reduce(stream, &self.packed, Reduction::Sum, 0.0, &[!by_rows, by_rows], shape)?.buffer)
        })
    }
}
