//! Estimates the count of multiprocessors from an adapter's name, where the driver does not report it.
//!
//! The count sets tile sizes, splits and the work in one submission, so only its magnitude matters.

use wgpu::DeviceType;

/// Parts of a name in lower case, all of which must occur, and the count in a typical chip of that name: cores for
/// Apple and Arm, Xe cores for Intel, shader processors for Qualcomm. The first match wins.
const BY_NAME: &[(&[&str], u32)] = &[
    (&["apple m", "ultra"], 60),
    (&["apple m", "max"], 30),
    (&["apple m", "pro"], 16),
    (&["apple m"], 8),
    (&["apple a"], 5),
    (&["intel", "arc", " a7"], 28),
    (&["intel", "arc", " a5"], 16),
    (&["intel", "arc", " b5"], 18),
    (&["intel", "arc"], 8),
    (&["intel", "iris"], 6),
    (&["intel", "hd graphics"], 3),
    (&["adreno"], 4),
    (&["mali"], 6),
    (&["geforce mx"], 8),
    (&["geforce gt "], 3),
    (&["geforce gtx"], 16),
    (&["geforce rtx", "050"], 20),
    (&["geforce rtx", "060"], 28),
    (&["geforce rtx", "080"], 68),
    (&["geforce rtx", "090"], 100),
];

pub(super) fn estimate(name: &str, device_type: DeviceType) -> u32 {
    let name = name.to_lowercase();
    let listed = BY_NAME.iter().find(|(parts, _)| parts.iter().all(|part| name.contains(part)));
    match (device_type, listed) {
        (DeviceType::Cpu, _) => 4,
        (_, Some(&(_, count))) => count,
        (DeviceType::DiscreteGpu, None) => 48,
        (_, None) => 12,
    }
}

#[cfg(test)]
mod tests {
    use super::{DeviceType::*, estimate};

    #[test]
    fn names_as_drivers_spell_them_find_their_row() {
        for (name, device_type, count) in [
            ("Apple M1", IntegratedGpu, 8),
            ("Apple M3 Max", IntegratedGpu, 30),
            ("Intel(R) Arc(TM) A770 Graphics", DiscreteGpu, 28),
            ("Intel(R) Arc(tm) Graphics (MTL)", IntegratedGpu, 8),
            ("Intel(R) UHD Graphics 620", IntegratedGpu, 3),
            ("NVIDIA GeForce GT 1030", DiscreteGpu, 3),
            ("NVIDIA GeForce RTX 4060 Laptop GPU", DiscreteGpu, 28),
            ("NVIDIA H100 80GB HBM3", DiscreteGpu, 48),
            ("", Other, 12),
        ] {
            assert_eq!(estimate(name, device_type), count, "{name}");
        }
    }
}
