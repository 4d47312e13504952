//! The clock, and ways to wait.

use std::time::Duration;
#[cfg(not(target_family = "wasm"))]
pub(crate) use std::time::Instant;

pub(crate) use pollster::block_on;
#[cfg(target_family = "wasm")]
pub(crate) use web_time::Instant;

use crate::error::{Result, bail};

/// Comes before every wait. In a browser it fails, and says what to do `instead`.
pub(crate) fn check_may_block(instead: &str) -> Result<()> {
    if super::IS_BROWSER {
        bail!(Unsupported, "a browser cannot block to wait for the GPU; {instead}");
    }
    Ok(())
}

/// Sleeps between two polls, for a small share of the time that has passed since `waiting_since`.
pub(crate) fn back_off(waiting_since: Instant) {
    std::thread::sleep((waiting_since.elapsed() / 16).min(Duration::from_millis(1)));
}

/// Separates two polls of a busy wait. Any other thread that is ready to run gets the core.
pub(crate) fn spin_pause() {
    std::thread::yield_now();
}
