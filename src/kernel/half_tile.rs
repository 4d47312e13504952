//! The tiles of the WGSL kernels on matrix units, which multiply `f16`. `wgsl/matrix/tile.wgsl` explains them.

use crate::gpu::{
    Caps, WgslMatrices,
    shader::{Variant, wgsl},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HalfTile {
    units: WgslMatrices,
    /// Along the rows of the result, and along its columns.
    subgroups: [u32; 2],
    /// The hardware's matrices that one subgroup owns, likewise.
    fragments: [u32; 2],
    /// The terms of the sum in one step.
    pub step: u32,
}

/// Subgroups, fragments and step, from the largest tile to the smallest. The comments give rows and columns.
type Layout = ([u32; 2], [u32; 2], u32);
const ON_16X16: &[Layout] = &[
    ([2, 4], [4, 2], 32), // 128 x 128
    ([4, 2], [2, 2], 32), // 128 x 64
    ([2, 2], [2, 2], 64), // 64 x 64
    ([2, 2], [1, 1], 64), // 32 x 32
];
/// Other steps for two of those, among which the cost model of a layer can choose.
const MORE_ON_16X16: &[Layout] = &[([2, 4], [4, 2], 64), ([2, 2], [2, 2], 32)];
const ON_8X8: &[Layout] = &[
    ([2, 2], [4, 4], 32), // 64 x 64
    ([2, 2], [2, 2], 32), // 32 x 32
];

impl HalfTile {
    /// The tiles that fit a device's limits, from the largest to the smallest.
    pub fn all(caps: &Caps) -> impl Iterator<Item = Self> {
        Self::fitting(caps, [ON_16X16, ON_8X8])
    }

    /// Those, and more.
    pub fn for_layers(caps: &Caps) -> impl Iterator<Item = Self> {
        Self::all(caps).chain(Self::fitting(caps, [MORE_ON_16X16, &[]]))
    }

    fn fitting(caps: &Caps, [on_16x16, on_8x8]: [&'static [Layout]; 2]) -> impl Iterator<Item = Self> {
        let on = move |units: WgslMatrices| {
            let layouts = if units.side == 16 { on_16x16 } else { on_8x8 };
            layouts.iter().map(move |&(subgroups, fragments, step)| Self {
                units,
                subgroups,
                fragments,
                step,
            })
        };
        let fits =
            |tile: &Self| tile.threads() <= caps.workgroup_threads && tile.bytes() <= caps.workgroup_bytes;
        caps.wgsl_matrices.into_iter().flat_map(on).filter(fits)
    }

    /// The rows and the columns of the result that a workgroup owns.
    pub fn size(self) -> [usize; 2] {
        [0, 1].map(|axis| (self.subgroups[axis] * self.fragments[axis] * self.units.side) as usize)
    }

    pub fn threads(self) -> u32 {
        self.subgroups[0] * self.subgroups[1] * self.units.largest_subgroup
    }

    /// Workgroup memory.
    pub fn bytes(self) -> u32 {
        let ([rows, columns], side) = (self.size(), self.units.side);
        2 * (rows + columns) as u32 * (self.step + 8)
            + 4 * self.subgroups[0] * self.subgroups[1] * side * side
    }

    /// Gives a variant the files and the constants that `wgsl/matrix/tile.wgsl` needs.
    pub fn configure(self, variant: Variant) -> Variant {
        with_matrices(variant, self.units)
            .constant("SUBGROUPS_M", self.subgroups[0])
            .constant("SUBGROUPS_N", self.subgroups[1])
            .constant("FRAGMENTS_M", self.fragments[0])
            .constant("FRAGMENTS_N", self.fragments[1])
            .constant("STEP", self.step)
            .constant("THREADS", self.threads())
    }
}

/// Gives a variant the types of a device's matrices, and of the workgroup memory that they are loaded from.
pub(super) fn with_matrices(variant: Variant, units: WgslMatrices) -> Variant {
    variant
        .with(if units.side == 16 { wgsl!("matrix/16x16") } else { wgsl!("matrix/8x8") })
        .with(if units.loads_vectors { wgsl!("matrix/vector_cells") } else { wgsl!("matrix/scalar_cells") })
}
