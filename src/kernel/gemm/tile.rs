//! The tiles of the tiled kernels, and what each asks of a device.

use crate::gpu::{Caps, MatrixUnits};

/// The part of a product that one workgroup computes, in the kernels that use packed dot products or floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DotTile {
    /// Rows of the result.
    pub height: u32,
    pub channels: u32,
    /// Chunks of the sum in one step.
    pub chunks: u32,
    /// Rows for each invocation.
    pub rows: u32,
}

impl DotTile {
    /// Each of these fits WebGPU's default limits.
    const FOR_GPUS: &[Self] = &[
        Self { height: 128, channels: 64, chunks: 4, rows: 8 },
        Self { height: 64, channels: 64, chunks: 4, rows: 4 },
        Self { height: 64, channels: 64, chunks: 4, rows: 8 },
        Self { height: 32, channels: 32, chunks: 8, rows: 2 },
        Self { height: 128, channels: 16, chunks: 2, rows: 4 },
    ];

    /// A CPU has few registers, and runs a step of one chunk nearly twice as fast as a longer one.
    pub const FOR_CPUS: Self = Self { height: 64, channels: 64, chunks: 1, rows: 16 };

    /// The tiles that suit a device.
    pub fn all(caps: &Caps) -> impl Iterator<Item = Self> + Clone {
        let tiles = Self::FOR_GPUS.iter().copied().chain(caps.software.then_some(Self::FOR_CPUS));
        tiles.filter(|tile| tile.threads() <= caps.workgroup_threads)
    }

    pub fn threads(self) -> u32 {
        self.height / self.rows * self.channels / 4
    }
}

/// The part of a product that one workgroup of the matrix kernel computes. It is counted in the hardware's matrices,
/// so that one list of tiles serves every device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MatrixTile {
    pub units: MatrixUnits,
    /// Subgroups along the rows and the channels, and how many divide each step.
    pub subgroups: [u32; 3],
    /// Matrices that one subgroup multiplies in a step, along the rows, the channels and the sum.
    fragments: [u32; 3],
}

/// Subgroups and fragments. The comments give rows, channels and bytes of depth on 16x16x32 units.
const MATRIX_TILES: &[([u32; 3], [u32; 3])] = &[
    ([2, 2, 1], [4, 4, 2]), // 128 x 128 x 64: the most work for each byte loaded
    ([2, 4, 1], [4, 2, 4]), // 128 x 128 x 128: the same where each multiprocessor gets only one
    ([2, 2, 1], [5, 4, 2]), // 160 x 128 x 64: this and the next two leave less of the last wave idle, for some numbers of rows
    ([2, 2, 1], [3, 4, 2]), // 96 x 128 x 64
    ([2, 2, 1], [3, 4, 4]), // 96 x 128 x 128
    ([2, 2, 1], [4, 2, 2]), // 128 x 64 x 64
    ([2, 2, 1], [4, 2, 1]), // 128 x 64 x 32: stems
    ([4, 1, 1], [2, 2, 1]), // 128 x 32 x 32: small groups
    ([2, 2, 1], [2, 2, 2]), // 64 x 64 x 64
    ([2, 2, 2], [2, 2, 2]), // 64 x 64 x 128
    ([1, 2, 4], [3, 2, 1]), // 48 x 64 x 128: where that leaves fewer multiprocessors idle
    ([1, 2, 4], [3, 1, 2]), // 48 x 32 x 256: the same for long sums
    ([2, 2, 1], [1, 1, 4]), // 32 x 32 x 128
    ([1, 1, 4], [1, 2, 2]), // 16 x 32 x 256: few rows and long sums
    ([1, 1, 8], [1, 1, 2]), // 16 x 16 x 512
];

impl MatrixTile {
    /// The tiles that fit a device's limits.
    pub fn all(caps: &Caps, units: Option<MatrixUnits>) -> impl Iterator<Item = Self> {
        let on = |units| {
            MATRIX_TILES.iter().map(move |&(subgroups, fragments)| Self { units, subgroups, fragments })
        };
        units.into_iter().flat_map(on).filter(|tile| {
            let threads = tile.threads();
            threads <= caps.workgroup_threads
                && tile.bytes() <= caps.workgroup_bytes
                && tile.chunks() > 0
                && threads >= tile.chunks().max(tile.channels() / 4)
        })
    }

    pub fn height(self) -> u32 {
        self.subgroups[0] * self.fragments[0] * self.units.m
    }

    pub fn channels(self) -> u32 {
        self.subgroups[1] * self.fragments[1] * self.units.n
    }

    pub fn chunks(self) -> u32 {
        self.subgroups[2] * self.fragments[2] * self.units.k / 16
    }

    pub fn threads(self) -> u32 {
        self.subgroups.iter().product::<u32>() * self.units.largest_subgroup
    }

    /// The operands of one step, and afterwards the staged sums.
    pub fn scratch_bytes(self) -> u32 {
        let row = self.chunks() * if self.units.k == 8 { 2 } else { 1 } + 1;
        let staged_sums = self.subgroups[2] * self.subgroups[0] * self.units.m * (self.channels() / 4 + 2);
        16 * staged_sums.max((self.height() + self.channels()) * row)
    }

    /// All workgroup memory: the scratch, and at most the sums of the rows and a lookup table.
    pub fn bytes(self) -> u32 {
        self.scratch_bytes() + 4 * self.height() + 256
    }

    /// The constants of `spirv/matrix.glsl` that no other kernel has.
    pub fn constants(self) -> [(&'static str, u32); 8] {
        let MatrixUnits { m, n, k, smallest_subgroup, largest_subgroup } = self.units;
        [
            ("FRAGMENTS_M", self.fragments[0]),
            ("FRAGMENTS_N", self.fragments[1]),
            ("SLICES", self.subgroups[2]),
            ("MATRIX_M", m),
            ("MATRIX_N", n),
            ("MATRIX_K", k),
            ("SURPLUS_SUBGROUPS", (smallest_subgroup < largest_subgroup).into()),
            ("SCRATCH_CELLS", self.scratch_bytes() / 16),
        ]
    }
}
