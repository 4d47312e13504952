//! What the crate needs from the operating system: clocks, threads, files and waiting.
//!
//! The rest of the library reaches those only through here, so a port has one folder to change.

pub(crate) mod contents;
#[cfg(target_family = "wasm")]
pub(crate) mod event_loop;
#[cfg_attr(target_family = "wasm", expect(dead_code, reason = "only threads delay the exit"))]
pub(crate) mod exit;
pub(crate) mod file;
pub(crate) mod thread;
pub(crate) mod time;
#[cfg_attr(target_family = "wasm", path = "browser_workers.rs")]
pub(crate) mod workers;

/// A browser has no threads and no files, and nothing there may block: the GPU's answers arrive only after the caller
/// has returned to the event loop.
pub(crate) const IS_BROWSER: bool = cfg!(target_family = "wasm");
