//! The clock, and ways to wait.

use std::time::Duration;
pub(crate) use std::time::Instant;

pub(crate) use pollster::block_on;

/// Sleeps between two polls, for a small share of the time that has passed since `waiting_since`.
pub(crate) fn back_off(waiting_since: Instant) {
    std::thread::sleep((waiting_since.elapsed() / 16).min(Duration::from_millis(1)));
}

/// Separates two polls of a busy wait. Any other thread that is ready to run gets the core.
pub(crate) fn spin_pause() {
    std::thread::yield_now();
}
