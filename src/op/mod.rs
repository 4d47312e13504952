//! What each operation means: its options, its checks and its output shape. Nothing here needs a GPU.

pub(crate) mod activation;
pub(crate) mod conv;
pub(crate) mod normalize;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod quant;
pub(crate) mod reduce;
pub(crate) mod window;
