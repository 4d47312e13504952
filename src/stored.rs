//! What a file of weights says about a tensor.

/// A tensor's entry in a file's header. Reading it uploads nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredTensor {
    /// The size of each axis, with the fastest last.
    pub shape: Vec<usize>,
    /// The format's own name for the type, such as `BF16` or `Q4_K`.
    pub type_name: String,
}
