//! The sizes that the choice of a kernel depends on.

use crate::{dtype::DType, kernel::array::pitch};

/// Rows of inputs, each of which meets the weights of every output channel of its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    /// Over all matrices.
    pub rows: usize,
    /// Sets of weights. Each serves an equal share of the rows.
    pub matrices: usize,
    pub groups: usize,
    /// The channels of one group.
    pub group_in: usize,
    pub group_out: usize,
    /// The taps in a kernel row, and the kernel rows. A matrix product has one of each.
    pub taps: [usize; 2],
    /// For a convolution, its sizes as the direct kernel sees them.
    pub image: Option<Image>,
    /// The types of the input and of the weights.
    pub types: [DType; 2],
}

/// A convolution's output, and its whole kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Image {
    pub pixels: usize,
    /// The pixels in a row.
    pub width: usize,
    /// The taps in a kernel row, and the kernel rows.
    pub taps: [usize; 2],
}

impl Problem {
    /// Whether both operands are bytes.
    pub fn is_bytes(&self) -> bool {
        self.types.iter().all(|dtype| dtype.is_byte())
    }

    /// Whether the input is `f16`, and the weights are no wider.
    pub(super) fn is_halves(&self) -> bool {
        self.types[0] == DType::F16 && self.types[1] != DType::F32
    }

    pub fn out_channels(&self) -> usize {
        self.groups * self.group_out
    }

    /// The type that the sums have.
    pub(super) fn sum_type(&self) -> DType {
        if self.is_bytes() { DType::I32 } else { DType::F32 }
    }
}

/// How a tiled kernel sees the groups: as blocks, each a dense product of its own.
///
/// A block must start on a chunk of the input and on a quad of the output. Small groups of bytes get there
/// by sharing a block, whose weights stand for zero between different groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kernel) struct Blocks {
    /// Groups in a block. The last block may have fewer.
    pub groups: usize,
    /// Input channels in a block, with padding.
    pub lanes: usize,
    /// Output quads in a block.
    pub quads: usize,
    /// Taps in a kernel row, with padding.
    pub row_taps: usize,
    /// Weights for each output channel, with padding.
    pub depth: usize,
}

impl Blocks {
    /// The smallest blocks of bytes that have at least `lanes` inputs, or one block for all groups.
    pub(super) fn of_bytes(problem: &Problem, lanes: usize) -> Self {
        let fits = |groups: &usize| {
            let inputs = groups * problem.group_in;
            inputs >= lanes && inputs.is_multiple_of(16) && (groups * problem.group_out).is_multiple_of(4)
        };
        let groups = (0..6).map(|power| 1 << power).take_while(|&groups| groups < problem.groups).find(fits);
        Self::new(problem, groups.unwrap_or(problem.groups), DType::I8)
    }

    /// One block for each group of floats, if the groups are aligned.
    pub(super) fn of_floats(problem: &Problem) -> Option<Self> {
        let aligned = problem.group_in.is_multiple_of(4) && problem.group_out.is_multiple_of(4);
        (problem.groups == 1 || aligned).then(|| Self::new(problem, 1, DType::F32))
    }

    fn new(problem: &Problem, groups: usize, input: DType) -> Self {
        let (lanes, [row_taps, rows]) = (pitch(input, groups * problem.group_in), problem.taps);
        // With at most four int8 channels, one 16-byte load reads four kernel positions.
        let row_taps = row_taps.next_multiple_of(if input.is_byte() && lanes == 4 { 4 } else { 1 });
        let depth = rows.saturating_mul(row_taps).saturating_mul(lanes);
        Self { groups, lanes, quads: (groups * problem.group_out).div_ceil(4), row_taps, depth }
    }
}
