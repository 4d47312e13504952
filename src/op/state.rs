//! Operations on a cache of keys and values, which they update in place.

use super::attention::AttentionOp;

/// Which two features of a head a rotary embedding turns together. The wrong choice gives plausible, wrong text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// `2j` and `2j + 1`, as in GGUF files of the `llama` architecture.
    Neighbours,
    /// `j` and `j + pairs`, as in Hugging Face checkpoints and in GGUF files of Qwen.
    Halves,
}

/// Stores new keys and values behind a cache's length, and attends over the old ones and the new.
///
/// The cache is `f16` of `[2, key heads, capacity, features]`: the keys, and then the values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attend {
    /// Its keys and values are the new ones. A mask has a column for each position of the cache.
    pub new: AttentionOp,
    pub capacity: usize,
    /// How the queries and the new keys are rotated, and how many pairs of their features.
    pub rotary: Option<(Pairing, usize)>,
}

impl Attend {
    /// The operands of [`AttentionOp`] come first. This one is `[positions, pairs, 2]`: cosines and sines.
    pub const ROTATIONS: usize = 4;
    pub const LENGTH: usize = 5;
    pub const CACHE: usize = 6;
}
