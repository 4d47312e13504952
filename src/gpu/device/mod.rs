//! An open wgpu device: what it can do, and whether it still works.

pub(super) mod adapter;
pub(super) mod caps;
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod emulation;
pub(super) mod fault;
#[cfg(feature = "__internals")]
pub(crate) mod hooks;
mod lifecycle;
mod multiprocessors;
pub(super) mod request;
#[cfg(any(test, feature = "__internals"))]
pub(crate) mod simulated;
#[cfg(all(feature = "__internals", target_os = "linux"))]
mod unguarded;
#[cfg_attr(
    not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")),
    path = "no_vulkan.rs"
)]
mod vulkan;

use std::sync::Arc;

use caps::{Caps, ShaderPath};
use fault::Faults;

use crate::{
    error::{Error, ErrorKind, Result},
    platform::{
        IS_BROWSER,
        time::{block_on, check_may_block},
    },
};

/// Which device to open.
pub(super) struct Request {
    pub max_path: ShaderPath,
    pub adapter_name: Option<String>,
    #[cfg(feature = "__internals")]
    pub hooks: hooks::TestHooks,
}

/// Any struct that holds wgpu objects holds the context too, as its last field. The device then closes in
/// [`lifecycle`], after all of its objects are gone.
pub(crate) struct Context {
    pub caps: Caps,
    pub adapter: wgpu::AdapterInfo,
    /// Whether a host application opened the device, and works on it too.
    pub(super) shared: bool,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) faults: Faults,
    #[cfg(feature = "__internals")]
    pub hooks: hooks::TestHooks,
    _closer: lifecycle::Closer,
}

impl Context {
    pub(super) fn open(wanted: &Request) -> Result<Arc<Self>> {
        check_may_block("await `Device::new_async` or `DeviceBuilder::open_async`")?;
        let handles = {
            let _lock = lifecycle::lock_devices();
            block_on(open_device(&adapter::choose(wanted.adapter_name.clone())?, wanted))?
        };
        Self::own(handles, wanted)
    }

    /// Native drivers have no asynchronous calls, so there the future is ready when it is first polled.
    pub(super) async fn open_async(wanted: &Request) -> Result<Arc<Self>> {
        if !IS_BROWSER {
            return Self::open(wanted);
        }
        Self::own(open_device(&adapter::ask_browser().await?, wanted).await?, wanted)
    }

    fn own((device, queue): (wgpu::Device, wgpu::Queue), wanted: &Request) -> Result<Arc<Self>> {
        let context = Self::new(device, queue, wanted, false)?;
        context.faults.watch_for_loss();
        Ok(context)
    }

    pub(super) fn share(device: &wgpu::Device, queue: &wgpu::Queue, wanted: &Request) -> Result<Arc<Self>> {
        Self::new(device.clone(), queue.clone(), wanted, true)
    }

    fn new(device: wgpu::Device, queue: wgpu::Queue, wanted: &Request, shared: bool) -> Result<Arc<Self>> {
        let closer = lifecycle::Closer::new(&device, &queue);
        let (caps, mut adapter) = (request::caps(&device, wanted.max_path)?, device.adapter_info());
        if IS_BROWSER && adapter.name.is_empty() {
            adapter.name = "WebGPU".to_owned();
        }
        #[cfg(feature = "__internals")]
        let caps = wanted.hooks.limit(caps);
        log::info!("using {} ({}) on the {} path", adapter.name, adapter.backend, caps.path);
        Ok(Arc::new(Self {
            caps,
            adapter,
            shared,
            faults: Faults::new(&device),
            device,
            queue,
            #[cfg(feature = "__internals")]
            hooks: wanted.hooks.clone(),
            _closer: closer,
        }))
    }

    pub fn handles(&self) -> Result<(wgpu::Device, wgpu::Queue)> {
        self.faults.check().map(|()| (self.device.clone(), self.queue.clone()))
    }

    pub(super) fn has_timestamps(&self) -> bool {
        self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    /// Lets wgpu notice finished work and run its callbacks. Does not wait.
    pub(super) fn poll(&self) -> Result<()> {
        self.faults.guarded(format_args!("poll the device"), || drop(self.device.poll(wgpu::PollType::Poll)))
    }

    /// Leaves the device open for good. Closing it would wait for its work, which a stalled device never finishes.
    pub(super) fn leak(self: &Arc<Self>) {
        std::mem::forget(Arc::clone(self));
    }
}

async fn open_device(adapter: &wgpu::Adapter, wanted: &Request) -> Result<(wgpu::Device, wgpu::Queue)> {
    let least = wgpu::DeviceDescriptor {
        label: Some("tensor8"),
        required_limits: wgpu::Limits::defaults().or_worse_values_from(&adapter.limits()),
        ..Default::default()
    };
    let descriptor = request::request(adapter, wanted.max_path, least);
    #[cfg(all(feature = "__internals", target_os = "linux"))]
    if wanted.hooks.unguarded {
        let device = unguarded::open_unguarded(adapter, &descriptor);
        return device.ok_or_else(|| Error::new(ErrorKind::Driver, "cannot do without robust buffer access"));
    }
    adapter.request_device(&descriptor).await.map_err(|error| {
        Error::new(ErrorKind::Driver, format_args!("cannot open {}: {error}", adapter.get_info().name))
    })
}
