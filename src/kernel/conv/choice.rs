//! Which kernel runs a convolution, judged from its shape and the device alone.

use super::{
    algorithm::{Algorithm, Plan, Problem, RUNS},
    cost,
    tile::{DotTile, MatrixTile},
};
use crate::{
    error::Result,
    gpu::{BINDING_ALIGNMENT, Caps},
    lru::LruCache,
    op::conv::{Choice, ConvAlgorithm, ConvShape},
};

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

/// Every kernel that can run the problem on the device's path.
pub(crate) fn candidates(caps: &Caps, problem: Problem<'_>) -> Vec<Algorithm> {
    let tiles = DotTile::all(caps);
    let suits_units = problem.bytes || (problem.halves && problem.shape.group_in.is_multiple_of(8));
    let units = if problem.bytes { caps.matrix } else { caps.half_matrix }.filter(|_| suits_units);
    let on_matrices = MatrixTile::all(caps, units).map(Algorithm::Matrix);
    let in_wgsl = Algorithm::wgsl_matrices(caps, problem.bytes).filter(|_| suits_units && units.is_none());
    let tiled = if problem.bytes && caps.packed_dot { Algorithm::Dot } else { Algorithm::Tiled };
    let mut all: Vec<_> = on_matrices.chain(in_wgsl).chain(tiles.map(tiled)).collect();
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
