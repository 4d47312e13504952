//! Which kernel runs a convolution, judged from its shape and the device alone.

use std::fmt;

use super::{
    cost,
    filter::Blocks,
    tile::{DotTile, MatrixTile},
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{BINDING_ALIGNMENT, Caps},
    kernel::{array::pitch, workgroups_for},
    lru::LruCache,
    op::conv::{Choice, ConvAlgorithm, ConvShape},
};

/// The pixels that one invocation of the direct kernel may own.
pub(super) const RUNS: [u32; 2] = [1, 4];

/// The invocations that share a sum in the vector kernel.
pub(super) const VECTOR_LANES: usize = 32;

/// Mesa 22 ends an invocation's loops after 65,535 turns in all. This many steps, with their inner loops,
/// stay well under that.
const MOST_SOFTWARE_STEPS: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub shape: &'a ConvShape,
    /// Whether both operands are bytes.
    pub bytes: bool,
    /// Whether the input is `f16`, and the weights are no wider.
    halves: bool,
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

impl Plan {
    /// As [`choose`](Self::choose), which takes longer than a small kernel runs. The choice depends only on its
    /// arguments, so one cache serves every device.
    pub(super) fn choose_cached(caps: Caps, problem: Problem<'_>, choice: Choice) -> Result<Self> {
        const ENTRY_BYTES: u64 = 512;
        static PLANS: LruCache<(Caps, ConvShape, [bool; 2], Choice), Plan> = LruCache::new(2 << 20, u64::MAX);
        let key = (caps, problem.shape.clone(), [problem.bytes, problem.halves], choice);
        PLANS.get_or_insert(&key, || Self::choose(&key.0, problem, choice), |_| ENTRY_BYTES)
    }

    pub(super) fn choose(caps: &Caps, problem: Problem<'_>, choice: Choice) -> Result<Self> {
        let unfolded = || problem.shape.unfolded(problem.shape.pixels().min(problem.most_patches()));
        let explicit = |shape: &ConvShape| {
            let (time, plan) = fastest(caps, Problem { shape, ..problem });
            (time, Self { explicit: true, ..plan })
        };
        match choice {
            Choice::Among(ConvAlgorithm::Auto) => {
                let (time, plan) = fastest(caps, problem);
                let may_unfold =
                    problem.shape.window.taps() > 1 && problem.most_patches() >= BINDING_ALIGNMENT;
                let Some(Ok(shape)) = may_unfold.then(unfolded) else { return Ok(plan) };
                // The time that one band's product may take and still win. The im2col copy alone usually takes
                // longer than the best plan without it.
                let bands = problem.shape.pixels() as f64 / shape.pixels() as f64;
                let spare = time / bands - cost::im2col_nanoseconds(caps, &shape);
                let candidate = (spare > 0.0).then(|| explicit(&shape)).filter(|(time, _)| *time < spare);
                Ok(candidate.map_or(plan, |(_, plan)| plan))
            }
            Choice::Among(ConvAlgorithm::Im2col) => Ok(explicit(&unfolded()?).1),
            #[cfg(feature = "__internals")]
            Choice::Forced { candidate, splits } => {
                Ok(Self { algorithm: candidates(caps, problem)[candidate], splits, explicit: false })
            }
        }
    }
}

impl Algorithm {
    /// Pixels, channels and chunks in a step. `None` for the kernels without tiles.
    pub fn tile(self) -> Option<[usize; 3]> {
        let sizes = match self {
            Self::Matrix(tile) => [tile.pixels(), tile.channels(), tile.chunks()],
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
            Self::Dot(_) | Self::Tiled(_) | Self::Vector => Some(Blocks::of_bytes(shape, 16)),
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
            Self::Matrix(_) => 8,
            _ => 4,
        }
    }

    /// Turns of the main loop in a whole sum.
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
        if caps.software { self.steps(problem).div_ceil(MOST_SOFTWARE_STEPS) } else { 1 }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pixels, channels, chunks] = self.tile().unwrap_or_default();
        match self {
            Self::Matrix(MatrixTile { subgroups: [down, across, slices], .. }) => {
                write!(f, "matrix {pixels}x{channels}x{chunks} on {down}x{across}x{slices}")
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

/// Every kernel that can run the problem on the device's path.
pub(crate) fn candidates(caps: &Caps, problem: Problem<'_>) -> Vec<Algorithm> {
    let tiles = DotTile::all(caps);
    let half_units = caps.half_matrix.filter(|_| problem.halves && problem.shape.group_in.is_multiple_of(8));
    let on_matrices = MatrixTile::all(caps, if problem.bytes { caps.matrix } else { half_units });
    let tiled = if problem.bytes && caps.packed_dot { Algorithm::Dot } else { Algorithm::Tiled };
    let mut all: Vec<_> = on_matrices.map(Algorithm::Matrix).chain(tiles.map(tiled)).collect();
    all.push(Algorithm::Vector);
    all.retain(|algorithm| algorithm.blocks(problem).is_some());
    all.extend(RUNS.map(|run| Algorithm::Direct { run }).into_iter().filter(|_| problem.shape.matrices == 1));
    all
}

fn fastest(caps: &Caps, problem: Problem<'_>) -> (f64, Plan) {
    let mut best: Option<(f64, Plan)> = None;
    for plan in plans(caps, problem) {
        // Most split plans lose by the cost of their second dispatch alone, which is cheap to estimate.
        let beats = |time: f64| best.is_none_or(|(least, _)| time < least);
        if beats(cost::finish_nanoseconds(caps, problem.shape, plan.splits)) {
            let time = cost::nanoseconds(caps, problem, plan);
            if beats(time) {
                best = Some((time, plan));
            }
        }
    }
    best.expect("the direct kernel runs any convolution, and a tiled one any product")
}

/// The plans that are worth an estimate, without an explicit im2col.
pub(super) fn plans(caps: &Caps, problem: Problem<'_>) -> impl Iterator<Item = Plan> {
    let mut algorithms = candidates(caps, problem);
    if problem.shape.groups > 1 && problem.shape.group_in == 1 {
        // A tile would be nearly all zeros.
        algorithms.retain(|algorithm| matches!(algorithm, Algorithm::Direct { .. }));
    } else if algorithms.iter().any(|algorithm| matches!(algorithm, Algorithm::Matrix(_))) {
        algorithms.retain(|algorithm| !matches!(algorithm, Algorithm::Dot(_) | Algorithm::Tiled(_)));
    }
    // A CPU has too few cores to leave idle, and gains nothing from splitting.
    let splits: &[usize] = if caps.software { &[1] } else { &[1, 4, 16, 64] };
    algorithms.into_iter().flat_map(move |algorithm| {
        let least = algorithm.least_splits(caps, problem);
        splits.iter().map(move |&splits| Plan { algorithm, splits: splits.max(least), explicit: false })
    })
}
