//! What tests may change about a device, to reach the cases that a working driver never causes. Ordinary builds
//! contain none of this.

use std::time::Duration;

use super::caps::Caps;

#[derive(Clone, Debug, Default)]
pub(crate) struct TestHooks {
    /// Fill every new buffer with junk, and check on each read that the bytes past its end are still junk.
    pub poison: bool,
    /// Keep naga's run-time checks.
    pub naga_checks: bool,
    /// Do without Vulkan's robust buffer access.
    #[cfg(target_os = "linux")]
    pub unguarded: bool,
    /// Treat the driver as one that has not been tested.
    pub untested: bool,
    /// Encode every run of a program at its call.
    pub no_encoding_ahead: bool,
    /// The name of a SPIR-V kernel, and the fault to give it.
    pub fault: Option<(&'static str, InjectedFault)>,
    // Lower values for the device's own limits.
    pub push_constant_bytes: Option<u32>,
    pub binding_bytes: Option<u64>,
    pub work_budget: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub pipeline_bytes: Option<u64>,
    pub stall_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum InjectedFault {
    /// The kernel's module goes through this function.
    Edit(fn(&mut [u32])),
    /// The kernel's pipeline names an entry point that is not there.
    Unbuildable,
}

impl TestHooks {
    /// The byte that fills a poisoned buffer: NaN as a float, and not zero as an integer.
    pub const JUNK: u8 = 0xff;

    pub(super) fn limit(&self, caps: Caps) -> Caps {
        Caps {
            push_constant_bytes: caps.push_constant_bytes.min(self.push_constant_bytes.unwrap_or(u32::MAX)),
            binding_bytes: caps.binding_bytes.min(self.binding_bytes.unwrap_or(u64::MAX)) & !255,
            work_budget: self.work_budget.unwrap_or(caps.work_budget),
            ..caps
        }
    }

    pub fn fault_of(&self, kernel: &str) -> Option<InjectedFault> {
        self.fault.filter(|(name, _)| *name == kernel).map(|(_, fault)| fault)
    }
}
