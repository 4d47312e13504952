//! The kernels that can run a convolution, and how each divides the work.

use std::fmt;

use super::{
    filter::Blocks,
    tile::{DotTile, MatrixTile},
};
use crate::{
    dtype::DType,
    gpu::Caps,
    kernel::{array::pitch, half_tile::HalfTile, workgroups_for},
    op::conv::ConvShape,
};

/// The pixels that one invocation of the direct kernel may own.
pub(super) const RUNS: [u32; 2] = [1, 4];

/// The invocations that share a sum in the vector kernel.
pub(super) const VECTOR_LANES: usize = 32;

/// Mesa 22 ends an invocation's loops after 65,535 iterations in all. This many steps, with their inner loops,
/// stay well under that.
const MOST_SOFTWARE_STEPS: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub shape: &'a ConvShape,
    /// Whether both operands are bytes.
    pub bytes: bool,
    /// Whether the input is `f16`, and the weights are no wider.
    pub(super) halves: bool,
}

impl<'a> Problem<'a> {
    pub fn new(shape: &'a ConvShape, x: DType, weights: DType) -> Self {
        Self {
            shape,
            bytes: x.is_byte() && weights.is_byte(),
            halves: x == DType::F16 && weights != DType::F32,
        }
    }

    /// How many patches the scratch of an explicit im2col holds. They are read straight after they are
    /// written, so they had best fit a cache.
    pub(super) fn most_patches(self) -> usize {
        const SCRATCH_BYTES: usize = 32 << 20;
        let dtype = if self.bytes { DType::I8 } else { DType::F32 };
        (SCRATCH_BYTES / dtype.size_in_bytes() / pitch(dtype, self.shape.groups * self.shape.depth())).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// SPIR-V on matrix units.
    Matrix(MatrixTile),
    /// WGSL on matrix units, with this many chunks in a step.
    WgslMatrix(HalfTile, u32),
    /// SPIR-V on packed dot products.
    Dot(DotTile),
    /// WGSL on packed dot products or floats.
    Tiled(DotTile),
    /// WGSL for a few pixels, whose sums teams of invocations share.
    Vector,
    /// WGSL without tiles.
    Direct { run: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    /// Workgroups that share each sum. More than one takes a second dispatch.
    pub splits: usize,
    /// Whether im2col runs first, and leaves the kernel a pointwise convolution.
    pub explicit: bool,
}

impl Algorithm {
    /// The WGSL kernel on matrix units with each tile that fits a device, for bytes or for `f16`.
    pub(super) fn wgsl_matrices(caps: &Caps, bytes: bool) -> impl Iterator<Item = Self> {
        HalfTile::all(caps).map(move |tile| Self::WgslMatrix(tile, tile.step / if bytes { 16 } else { 8 }))
    }

    /// Pixels, channels and chunks in a step. `None` for the kernels without tiles.
    pub fn tile(self) -> Option<[usize; 3]> {
        let sizes = match self {
            Self::Matrix(tile) => [tile.pixels(), tile.channels(), tile.chunks()],
            Self::WgslMatrix(tile, chunks) => [tile.size()[0] as u32, tile.size()[1] as u32, chunks],
            Self::Dot(tile) | Self::Tiled(tile) => [tile.pixels, tile.channels, tile.chunks],
            Self::Vector | Self::Direct { .. } => return None,
        };
        Some(sizes.map(|size| size as usize))
    }

    pub(super) fn blocks(self, Problem { shape, bytes, .. }: Problem<'_>) -> Option<Blocks> {
        match self {
            Self::Direct { .. } => None,
            _ if !bytes => Blocks::of_floats(shape),
            // Matrix units have products to spare, and 32 bytes are what a load from memory brings anyway.
            Self::Matrix(_) => Some(Blocks::of_bytes(shape, 32)),
            Self::WgslMatrix(..) | Self::Dot(_) | Self::Tiled(_) | Self::Vector => {
                Some(Blocks::of_bytes(shape, 16))
            }
        }
    }

    pub(super) fn workgroups(self, problem: Problem<'_>, splits: usize) -> usize {
        let shape = problem.shape;
        let quads = shape.out_channels().div_ceil(4);
        if let (Some([pixels, channels, _]), Some(blocks)) = (self.tile(), self.blocks(problem)) {
            let column_tiles = quads.div_ceil(blocks.quads) * blocks.quads.div_ceil(channels / 4);
            return shape.matrices
                * (shape.pixels() / shape.matrices).div_ceil(pixels)
                * column_tiles
                * splits;
        }
        if self == Self::Vector {
            return workgroups_for(shape.pixels() * quads * splits * VECTOR_LANES);
        }
        let Self::Direct { run } = self else {
            unreachable!("a tiled kernel is only chosen where it has blocks")
        };
        let width =
            shape.window.axes.last().filter(|_| !shape.window.is_pointwise()).map_or(1, |axis| axis.output);
        workgroups_for(shape.pixels() / width * width.div_ceil(run as usize) * quads * splits)
    }

    /// The input channels in a chunk.
    pub(super) fn chunk_lanes(self, problem: Problem<'_>) -> usize {
        match self {
            Self::Direct { .. } => 4,
            _ if problem.bytes => 16,
            Self::Matrix(_) | Self::WgslMatrix(..) => 8,
            _ => 4,
        }
    }

    /// Iterations of the main loop in a whole sum.
    pub(super) fn steps(self, problem: Problem<'_>) -> usize {
        match (self.tile(), self.blocks(problem)) {
            (Some([_, _, chunks]), Some(blocks)) => {
                blocks.depth(problem.shape).div_ceil(chunks * self.chunk_lanes(problem))
            }
            (None, Some(blocks)) => {
                blocks.depth(problem.shape).div_ceil(VECTOR_LANES * self.chunk_lanes(problem))
            }
            (_, None) => problem.shape.depth(),
        }
    }

    /// The fewest splits that are right on this device.
    pub fn least_splits(self, caps: &Caps, problem: Problem<'_>) -> usize {
        // A CPU emulates a matrix product in loops of its own.
        let most_steps = MOST_SOFTWARE_STEPS / if matches!(self, Self::WgslMatrix(..)) { 4 } else { 1 };
        if caps.software { self.steps(problem).div_ceil(most_steps) } else { 1 }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pixels, channels, chunks] = self.tile().unwrap_or_default();
        match self {
            Self::Matrix(MatrixTile { subgroups: [down, across, slices], .. }) => {
                write!(f, "matrix {pixels}x{channels}x{chunks} on {down}x{across}x{slices}")
            }
            Self::WgslMatrix(tile, _) => {
                write!(f, "wgsl matrix {pixels}x{channels}x{chunks} on {}", tile.threads())
            }
            Self::Dot(tile) => write!(f, "dot {pixels}x{channels}x{chunks} on {}", tile.threads()),
            Self::Tiled(tile) => write!(f, "tiled {pixels}x{channels}x{chunks} on {}", tile.threads()),
            Self::Vector => write!(f, "vector"),
            Self::Direct { run } => write!(f, "direct {run}"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.algorithm)?;
        if self.splits > 1 { write!(f, " split {}", self.splits) } else { Ok(()) }
    }
}
