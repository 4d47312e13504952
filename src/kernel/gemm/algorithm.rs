//! The kernels that can run a problem, and how each divides the work.

use std::fmt;

use super::{
    problem::{Blocks, Problem},
    tile::{DotTile, MatrixTile},
};
use crate::{
    gpu::Caps,
    kernel::{half_tile::HalfTile, workgroups_for},
};

/// The forms of the direct kernel.
pub(in crate::kernel) const DIRECT: [Algorithm; 4] = [
    Algorithm::Direct { run: 1, team: 1 },
    Algorithm::Direct { run: 4, team: 1 },
    Algorithm::Direct { run: 4, team: 4 },
    Algorithm::Direct { run: 4, team: 8 },
];

/// The invocations that share a sum in the vector kernel.
pub(super) const VECTOR_LANES: usize = 32;

/// Mesa 22 ends an invocation's loops after 65,535 iterations in all. This many steps, with their inner loops,
/// stay well under that.
const MOST_SOFTWARE_STEPS: usize = 512;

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
    /// WGSL for a few rows, whose sums teams of invocations share.
    Vector,
    /// WGSL without tiles, for convolutions. A team of invocations owns a run of pixels.
    Direct { run: u32, team: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    /// Workgroups that share each sum. More than one takes a second dispatch.
    pub splits: usize,
}

impl Algorithm {
    /// The WGSL kernel on matrix units with each tile that fits a device, for bytes or for `f16`.
    pub(super) fn wgsl_matrices(caps: &Caps, bytes: bool) -> impl Iterator<Item = Self> {
        HalfTile::for_layers(caps)
            .map(move |tile| Self::WgslMatrix(tile, tile.step / if bytes { 16 } else { 8 }))
    }

    /// Rows, channels and chunks in a step. `None` for the kernels without tiles.
    pub fn tile(self) -> Option<[usize; 3]> {
        let sizes = match self {
            Self::Matrix(tile) => [tile.height(), tile.channels(), tile.chunks()],
            Self::WgslMatrix(tile, chunks) => [tile.size()[0] as u32, tile.size()[1] as u32, chunks],
            Self::Dot(tile) | Self::Tiled(tile) => [tile.height, tile.channels, tile.chunks],
            Self::Vector | Self::Direct { .. } => return None,
        };
        Some(sizes.map(|size| size as usize))
    }

    pub(in crate::kernel) fn blocks(self, problem: &Problem) -> Option<Blocks> {
        match self {
            Self::Direct { .. } => None,
            _ if !problem.is_bytes() => Blocks::of_floats(problem),
            // Matrix units have products to spare, and 32 bytes are what a load from memory brings anyway.
            Self::Matrix(_) => Some(Blocks::of_bytes(problem, 32)),
            Self::WgslMatrix(..) | Self::Dot(_) | Self::Tiled(_) | Self::Vector => {
                Some(Blocks::of_bytes(problem, 16))
            }
        }
    }

    /// The rows that the kernel computes, and the matrices that they belong to.
    pub(in crate::kernel) fn rows(self, problem: &Problem) -> [usize; 2] {
        match (self, problem.image) {
            (Self::Direct { .. }, Some(image)) => [image.pixels, 1],
            _ => [problem.rows, problem.matrices],
        }
    }

    pub(super) fn workgroups(self, problem: &Problem, splits: usize) -> usize {
        let quads = problem.out_channels().div_ceil(4);
        match (self, self.tile().zip(self.blocks(problem)), problem.image) {
            (_, Some(([rows, channels, _], blocks)), _) => {
                let column_tiles = quads.div_ceil(blocks.quads) * blocks.quads.div_ceil(channels / 4);
                problem.matrices * (problem.rows / problem.matrices).div_ceil(rows) * column_tiles * splits
            }
            (Self::Direct { run, team }, _, Some(image)) => {
                let runs = image.pixels / image.width * image.width.div_ceil(run as usize);
                workgroups_for(runs * quads * splits * team as usize)
            }
            _ => workgroups_for(problem.rows * quads * splits * VECTOR_LANES),
        }
    }

    /// The input channels in a chunk.
    pub(in crate::kernel) fn chunk_lanes(self, problem: &Problem) -> usize {
        match self {
            Self::Direct { .. } => 4,
            _ if problem.is_bytes() => 16,
            Self::Matrix(_) | Self::WgslMatrix(..) => 8,
            _ => 4,
        }
    }

    /// Iterations of the main loop in a whole sum.
    pub(super) fn steps(self, problem: &Problem) -> usize {
        let chunks = self.tile().map_or(VECTOR_LANES, |[_, _, chunks]| chunks);
        match (self.blocks(problem), problem.image) {
            (Some(blocks), _) => blocks.depth.div_ceil(chunks * self.chunk_lanes(problem)),
            (None, image) => image.map_or(1, |image| image.taps[0] * image.taps[1]) * problem.group_in,
        }
    }

    /// The fewest splits that are right on this device.
    pub fn least_splits(self, caps: &Caps, problem: &Problem) -> usize {
        // A CPU emulates a matrix product in loops of its own.
        let most_steps = MOST_SOFTWARE_STEPS / if matches!(self, Self::WgslMatrix(..)) { 4 } else { 1 };
        if caps.software { self.steps(problem).div_ceil(most_steps) } else { 1 }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, channels, chunks] = self.tile().unwrap_or_default();
        match self {
            Self::Matrix(MatrixTile { subgroups: [down, across, slices], .. }) => {
                write!(f, "matrix {rows}x{channels}x{chunks} on {down}x{across}x{slices}")
            }
            Self::WgslMatrix(tile, _) => {
                write!(f, "wgsl matrix {rows}x{channels}x{chunks} on {}", tile.threads())
            }
            Self::Dot(tile) => write!(f, "dot {rows}x{channels}x{chunks} on {}", tile.threads()),
            Self::Tiled(tile) => write!(f, "tiled {rows}x{channels}x{chunks} on {}", tile.threads()),
            Self::Vector => write!(f, "vector"),
            Self::Direct { run, team: 1 } => write!(f, "direct {run}"),
            Self::Direct { run, team } => write!(f, "direct {run} on {team}"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.algorithm)?;
        if self.splits > 1 { write!(f, " split {}", self.splits) } else { Ok(()) }
    }
}
