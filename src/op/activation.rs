//! The activation that an operation applies to its result before it is stored.

use crate::error::{Result, ensure};

/// Bounds on the real values of a result. ReLU is the bounds zero and infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clamp {
    pub low: f32,
    pub high: f32,
}

impl Clamp {
    pub const NONE: Self = Self { low: f32::NEG_INFINITY, high: f32::INFINITY };
    pub const RELU: Self = Self { low: 0.0, high: f32::INFINITY };

    pub fn checked(self) -> Result<Self> {
        let Self { low, high } = self;
        ensure!(low <= high, "clamp bounds {low} and {high} are not in order");
        Ok(self)
    }
}

impl Default for Clamp {
    fn default() -> Self {
        Self::NONE
    }
}

/// The activation `x * curve(a + b * x + c * x³)`. GELU in both of its forms, SiLU and hard-swish are all of this kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gate {
    pub curve: Curve,
    /// `[a, b, c]`
    pub terms: [f32; 3],
}

/// A function that rises from 0 to 1. `wgsl/gemm/channels.wgsl` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    /// The normal distribution's cumulative function. Its argument has only the linear term.
    Normal,
    Sigmoid,
    /// Its argument, clamped.
    Ramp,
}
