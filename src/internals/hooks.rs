//! Devices that behave as a test needs them to.

use std::time::Duration;

use crate::{
    DeviceBuilder,
    gpu::hooks::{self, InjectedFault},
};

/// More options for a [`DeviceBuilder`].
pub trait TestHooks: Sized {
    /// Fills every new buffer with junk, and makes a read fail if a kernel wrote past the buffer's end.
    fn poisoned(self) -> Self;
    /// Keeps naga's run-time checks in the WGSL kernels.
    fn with_naga_checks(self) -> Self;
    /// Does without Vulkan's robust buffer access, which hides stray accesses from the validation layer.
    #[cfg(target_os = "linux")]
    fn unguarded(self) -> Self;
    /// Treats the driver as one that has not been tested.
    fn untested(self) -> Self;
    /// Passes the module of a SPIR-V kernel through `edit`.
    fn edit_kernel(self, kernel: &'static str, edit: fn(&mut [u32])) -> Self;
    /// Makes the pipelines of a kernel fail to build.
    fn break_kernel(self, kernel: &'static str) -> Self;
    /// Lowers the limit on push constants.
    fn limit_push_constants(self, bytes: u32) -> Self;
    /// Lowers the limit on a binding.
    fn limit_bindings(self, bytes: u64) -> Self;
    /// Runs out of memory once the tensors take this much.
    fn limit_memory(self, bytes: u64) -> Self;
    /// Lowers the budget of the cache of pipelines.
    fn limit_pipelines(self, bytes: u64) -> Self;
    /// Encodes every run of a program at its call.
    fn no_encoding_ahead(self) -> Self;
    /// Sets the work in one submission.
    fn work_budget(self, operations: u64) -> Self;
    /// Gives up on a device that finishes nothing for this long.
    fn stall_timeout(self, time: Duration) -> Self;
}

fn with(mut builder: DeviceBuilder, change: impl FnOnce(&mut hooks::TestHooks)) -> DeviceBuilder {
    change(&mut builder.options.hooks);
    builder
}

impl TestHooks for DeviceBuilder {
    fn poisoned(self) -> Self {
        with(self, |hooks| hooks.poison = true)
    }

    fn with_naga_checks(self) -> Self {
        with(self, |hooks| hooks.naga_checks = true)
    }

    #[cfg(target_os = "linux")]
    fn unguarded(self) -> Self {
        with(self, |hooks| hooks.unguarded = true)
    }

    fn untested(self) -> Self {
        with(self, |hooks| hooks.untested = true)
    }

    fn edit_kernel(self, kernel: &'static str, edit: fn(&mut [u32])) -> Self {
        with(self, |hooks| hooks.fault = Some((kernel, InjectedFault::Edit(edit))))
    }

    fn break_kernel(self, kernel: &'static str) -> Self {
        with(self, |hooks| hooks.fault = Some((kernel, InjectedFault::Unbuildable)))
    }

    fn limit_push_constants(self, bytes: u32) -> Self {
        with(self, |hooks| hooks.push_constant_bytes = Some(bytes))
    }

    fn limit_bindings(self, bytes: u64) -> Self {
        with(self, |hooks| hooks.binding_bytes = Some(bytes))
    }

    fn limit_memory(self, bytes: u64) -> Self {
        with(self, |hooks| hooks.memory_bytes = Some(bytes))
    }

    fn limit_pipelines(self, bytes: u64) -> Self {
        with(self, |hooks| hooks.pipeline_bytes = Some(bytes))
    }

    fn no_encoding_ahead(self) -> Self {
        with(self, |hooks| hooks.no_encoding_ahead = true)
    }

    fn work_budget(self, operations: u64) -> Self {
        with(self, |hooks| hooks.work_budget = Some(operations))
    }

    fn stall_timeout(self, time: Duration) -> Self {
        with(self, |hooks| hooks.stall_timeout = Some(time))
    }
}
