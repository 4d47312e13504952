//! What the crate needs from the operating system: clocks, threads, files and waiting.
//!
//! The rest of the library reaches those only through here, so a port has one folder to change.

pub(crate) mod exit;
pub(crate) mod file;
pub(crate) mod thread;
pub(crate) mod time;
pub(crate) mod workers;
