//! The capabilities of typical devices, for the checks that need none to be present.

use super::caps::{Caps, MatrixUnits, ShaderPath, WgslMatrices};

/// WebGPU's default limits, which every kernel but the matrix one keeps to.
const LEAST: Caps = Caps {
    path: ShaderPath::Portable,
    packed_dot: false,
    matrix: None,
    half_matrix: None,
    half_sums: false,
    wgsl_matrices: None,
    subgroups: false,
    software: false,
    multiprocessors: 12,
    push_constant_bytes: 0,
    workgroup_threads: 256,
    workgroup_bytes: 16 << 10,
    workgroups_per_axis: 65_535,
    binding_bytes: 128 << 20,
    buffer_bytes: 256 << 20,
    work_budget: 1 << 31,
};

/// The least comes first.
pub(crate) fn devices() -> [(&'static str, Caps); 7] {
    let wgsl = Caps {
        path: ShaderPath::Wgsl,
        subgroups: true,
        push_constant_bytes: 128,
        workgroup_threads: 1024,
        workgroup_bytes: 32 << 10,
        ..LEAST
    };
    let native = Caps { path: ShaderPath::Native, packed_dot: true, ..wgsl };
    // The matrices with their depth in bytes for `i8` and for `f16`, the subgroup sizes, and workgroup memory.
    let with_matrices =
        |[m, n, k, half_k]: [u32; 4], [smallest_subgroup, largest_subgroup]: [u32; 2], kibibytes: u32| Caps {
            matrix: Some(MatrixUnits { m, n, k, smallest_subgroup, largest_subgroup }),
            half_matrix: Some(MatrixUnits { m, n, k: half_k, smallest_subgroup, largest_subgroup }),
            half_sums: true,
            wgsl_matrices: (half_k == 2 * m).then_some(WgslMatrices {
                side: m,
                largest_subgroup,
                loads_vectors: true,
            }),
            workgroup_bytes: kibibytes << 10,
            multiprocessors: 48,
            ..native
        };
    [
        ("WebGPU", LEAST),
        ("Mali", Caps { workgroup_threads: 512, ..native }),
        (
            "Apple",
            Caps {
                subgroups: false,
                wgsl_matrices: Some(WgslMatrices { side: 8, largest_subgroup: 32, loads_vectors: false }),
                ..wgsl
            },
        ),
        ("NVIDIA", with_matrices([16, 16, 32, 32], [32, 32], 48)),
        ("AMD", with_matrices([16, 16, 16, 32], [32, 64], 64)),
        ("Intel", with_matrices([8, 8, 32, 32], [8, 32], 32)),
        ("lavapipe", Caps { software: true, multiprocessors: 4, ..with_matrices([8, 8, 8, 16], [8, 8], 32) }),
    ]
}
