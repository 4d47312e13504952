//! What tests may change about a device, to reach the cases that a sound driver never brings about.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub(crate) struct TestHooks {
    /// Fill every new buffer with junk, and check on each read that its tail is still junk.
    pub poison: bool,
    /// Keep naga's run-time checks.
    pub naga_checks: bool,
    /// Do without Vulkan's robust buffer access.
    #[cfg(all(feature = "__internals", target_os = "linux"))]
    pub unguarded: bool,
    /// Treat the driver as one that has not been tested.
    pub untested: bool,
    /// The SPIR-V kernel of this name is given a fault.
    pub planted: Option<(&'static str, Planted)>,
    // Caps on the device's own limits.
    pub push_constant_bytes: Option<u32>,
    pub binding_bytes: Option<u64>,
    pub work_budget: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub patience: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the tests plant them"))]
pub(crate) enum Planted {
    /// Its module goes through this.
    Edit(fn(&mut [u32])),
    /// Its pipeline names an entry point that is not there.
    Unbuildable,
}
