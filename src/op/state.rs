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
    /// Whether the cache is expected to be [short](Self::is_short). The result is right at any length.
    pub expects_short: bool,
}

impl Attend {
    /// The operands of [`AttentionOp`] come first. This one is `[positions, pairs, 2]`: cosines and sines.
    pub const ROTATIONS: usize = 4;
    pub const LENGTH: usize = 5;
    pub const CACHE: usize = 6;

    /// Whether one workgroup walks this many keys sooner than a second dispatch could merge the parts of several.
    pub fn is_short(keys: usize) -> bool {
        keys <= 512
    }

    /// Whether this is a step of decoding that shares each head's keys among workgroups.
    pub fn splits_keys(&self) -> bool {
        self.decodes() && !self.expects_short
    }

    /// Whether there is one new token, and no mask.
    pub fn decodes(&self) -> bool {
        self.new.sizes(AttentionOp::QUERIES)[2] == 1 && self.new.views.get(AttentionOp::MASK).is_none()
    }
}
