//! Estimates of how long a kernel takes, to rank the candidates for a shape.
//!
//! The terms are what a workgroup moves and waits for. Their weights, in nanoseconds, are a least-squares fit
//! to `cargo xtask bench --kernels` on an H100, and come within about 5% there for the matrix kernel. Only their ratios matter.

use super::{
    algorithm::{Algorithm, Plan},
    problem::Problem,
    tile::DotTile,
};
use crate::gpu::Caps;

/// The workgroup memory that one multiprocessor shares out, and what each workgroup takes on top of its own.
/// This, more than registers, limits how many workgroups hide each other's latency.
const SHARED_BYTES: usize = 48 << 10;
const RESERVED_BYTES: usize = 1 << 10;
const REGISTERS: usize = 64 << 10;

/// The time of the im2col that makes the input of the pointwise convolution `product`.
pub(in crate::kernel) fn im2col_nanoseconds(caps: &Caps, product: &Problem) -> f64 {
    let elements = product.rows * product.groups * product.group_in;
    3000.0 + 0.6 * elements as f64 / f64::from(caps.multiprocessors)
}

/// The time of the second dispatch, which adds up the parts of split sums.
pub(super) fn finish_nanoseconds(caps: &Caps, problem: &Problem, splits: usize) -> f64 {
    let parts =
        splits as f64 * (problem.rows * problem.out_channels()) as f64 / f64::from(caps.multiprocessors);
    if splits > 1 { 3860.0 + 0.127 * parts } else { 0.0 }
}

pub(super) fn nanoseconds(caps: &Caps, problem: &Problem, Plan { algorithm, splits }: Plan) -> f64 {
    // The busiest multiprocessor sets the time.
    let workgroups = algorithm.workgroups(problem, splits).div_ceil(caps.multiprocessors as usize);
    let steps = algorithm.steps(problem).div_ceil(splits) as f64;
    let [rows, channels, chunks] = algorithm.tile().unwrap_or_default().map(|size| size as f64);
    // With at most four int8 channels, each 16-byte chunk takes four loads. Otherwise a row shorter than 64 bytes
    // costs nearly as much to load as one of 64.
    let narrow = problem.is_bytes() && problem.groups * problem.group_in <= 4;
    let loads = if narrow { (2.44 * rows + channels) * chunks } else { (rows + channels) * chunks.max(3.5) };
    let products = rows * channels * chunks;

    let (resident, latency, work) = match algorithm {
        Algorithm::Matrix(tile) => {
            let [down, across, slices] = tile.subgroups.map(f64::from);
            let (sums, threads) = (rows * channels * slices, f64::from(tile.threads()));
            let registers = (64.0 * threads + sums + 4.0 * (rows + channels) * chunks).min(256.0 * threads);
            let resident = (SHARED_BYTES / (tile.scratch_bytes() as usize + RESERVED_BYTES))
                .min(REGISTERS / registers as usize);
            let fragment_loads = chunks * (rows * across + channels * down);
            let step = 0.0835 * loads + 0.0711 * fragment_loads + 0.0028 * products;
            (resident, 230.0 + 103.0 * steps + 21.8 * sums / threads, steps * step + 1.33 * threads)
        }
        // A CPU multiplies bytes faster than it emulates matrices of floats.
        Algorithm::WgslMatrix(..) if caps.software => (1, 0.0, steps * products),
        Algorithm::WgslMatrix(tile, _) => {
            let (terms, threads) = (f64::from(tile.step), f64::from(tile.threads()));
            let resident =
                (SHARED_BYTES / (tile.bytes() as usize + RESERVED_BYTES)).min(512 / tile.threads() as usize);
            let step = terms * (0.0059 * (rows + channels) + 0.00087 * rows * channels);
            (resident, 1860.0 + 270.0 * steps + 30.0 * rows * channels / threads, steps * step)
        }
        // This weight comes from the tile's speed on lavapipe, relative to the other tiles.
        Algorithm::Dot(DotTile::FOR_CPUS) | Algorithm::Tiled(DotTile::FOR_CPUS) => {
            (1, 0.0, 0.023 * steps * products)
        }
        Algorithm::Tiled(tile) if !problem.is_bytes() => {
            let step = 0.245 * loads + (0.018 + 0.035 / f64::from(tile.rows)) * products;
            (768 / tile.threads() as usize, 620.0 + 87.0 * steps, steps * step)
        }
        Algorithm::Dot(tile) | Algorithm::Tiled(tile) => {
            let latency = 770.0 + 78.0 * steps * chunks.max(4.0);
            (768 / tile.threads() as usize, latency, steps * (0.13 * loads + 0.037 * products))
        }
        Algorithm::Vector => (8, 700.0 + 200.0 * steps, 100.0 + 265.0 * steps),
        Algorithm::Direct { run, team } if problem.group_in * problem.group_out == 1 => {
            // A team divides the kernel's rows, and then merges.
            let row_taps = problem.image.filter(|_| splits == 1).map_or(1.0, |image| image.taps[0] as f64);
            let taps = (steps / row_taps / f64::from(team)).ceil() * row_taps;
            let work = 8.6 * taps * f64::from(run) + if team > 1 { 177.0 } else { 56.0 };
            (4, 290.0 * f64::from(run.div_ceil(team)) + 87.0 * taps, work)
        }
        // A gather from other channels takes several loads where a depthwise layer takes one.
        Algorithm::Direct { run, .. } => {
            let turns = 6.0 * steps * f64::from(run);
            (4, 770.0 + 45.0 * turns, turns * if run == 1 { 30.0 } else { 20.0 })
        }
    };
    let finish = finish_nanoseconds(caps, problem, splits);
    workgroups.div_ceil(resident.max(1)) as f64 * latency + workgroups as f64 * work + finish
}
