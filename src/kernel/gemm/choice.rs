//! Which kernel runs a problem, judged from its sizes and the device alone.

use super::{
    algorithm::{Algorithm, DIRECT, Plan},
    cost,
    problem::Problem,
    tile::{DotTile, MatrixTile},
};
use crate::{error::Result, gpu::Caps, lru::LruCache};

/// Every kernel that can run the problem on the device's path.
pub(crate) fn candidates(caps: &Caps, problem: &Problem) -> Vec<Algorithm> {
    let (tiles, bytes) = (DotTile::all(caps), problem.is_bytes());
    // A convolution loads whole chunks of one pixel.
    let in_chunks = problem.image.is_none() || problem.group_in.is_multiple_of(8);
    let suits_units = bytes || (problem.is_halves() && in_chunks);
    let units = if bytes { caps.matrix } else { caps.half_matrix }.filter(|_| suits_units);
    let on_matrices = MatrixTile::all(caps, units).map(Algorithm::Matrix);
    let in_wgsl = Algorithm::wgsl_matrices(caps, bytes).filter(|_| suits_units && units.is_none());
    let tiled = if bytes && caps.packed_dot { Algorithm::Dot } else { Algorithm::Tiled };
    let mut all: Vec<_> = on_matrices.chain(in_wgsl).chain(tiles.map(tiled)).collect();
    all.push(Algorithm::Vector);
    all.retain(|algorithm| algorithm.blocks(problem).is_some());
    all.extend(DIRECT.into_iter().filter(|_| problem.image.is_some()));
    all
}

/// The plan with the lowest estimate, and that estimate in nanoseconds.
///
/// Finding it takes longer than a small kernel runs. It depends only on the arguments, so one cache serves every device.
pub(in crate::kernel) fn fastest(caps: &Caps, problem: &Problem) -> Result<(f64, Plan)> {
    const ENTRY_BYTES: u64 = 512;
    static PLANS: LruCache<(Caps, Problem), (f64, Plan)> = LruCache::new(2 << 20, u64::MAX);
    PLANS.get_or_insert(&(caps.clone(), *problem), || Ok(rank(caps, problem)), |_| ENTRY_BYTES)
}

fn rank(caps: &Caps, problem: &Problem) -> (f64, Plan) {
    let mut best: Option<(f64, Plan)> = None;
    for plan in plans(caps, problem) {
        // Most split plans lose by the cost of their second dispatch alone, which is cheap to estimate.
        let beats = |time: f64| best.is_none_or(|(least, _)| time < least);
        if beats(cost::finish_nanoseconds(caps, problem, plan.splits)) {
            let time = cost::nanoseconds(caps, problem, plan);
            if beats(time) {
                best = Some((time, plan));
            }
        }
    }
    best.expect("the direct kernel runs any convolution, and a tiled one any product")
}

/// The plans that are worth an estimate.
pub(super) fn plans(caps: &Caps, problem: &Problem) -> impl Iterator<Item = Plan> {
    let mut algorithms = candidates(caps, problem);
    if problem.groups > 1 && problem.group_in == 1 {
        // A tile would be nearly all zeros.
        algorithms.retain(|algorithm| matches!(algorithm, Algorithm::Direct { .. }));
    } else if algorithms.iter().any(|algorithm| matches!(algorithm, Algorithm::Matrix(_))) {
        algorithms.retain(|algorithm| !matches!(algorithm, Algorithm::Dot(_) | Algorithm::Tiled(_)));
    }
    // A CPU has too few cores to leave idle, and gains nothing from sharing a sum.
    if caps.software || problem.group_in * problem.group_out > 1 {
        algorithms.retain(|algorithm| !matches!(algorithm, Algorithm::Direct { team: 2.., .. }));
    }
    let splits: &[usize] = if caps.software { &[1] } else { &[1, 4, 16, 64] };
    algorithms.into_iter().flat_map(move |algorithm| {
        let least = algorithm.least_splits(caps, problem);
        splits.iter().map(move |&splits| Plan { algorithm, splits: splits.max(least) })
    })
}
