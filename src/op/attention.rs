//! Scaled dot-product attention.

use super::view::View;
use crate::{error::Result, shape::Shape};

/// The most features of a value that the kernel holds in its registers.
pub(crate) const MOST_VALUE_FEATURES: usize = 256;

/// `softmax(scale * Q K^T + mask) V`, on floats of one type. The result is `[batch, queries, heads, features]`.
///
/// No axis is empty, and both numbers of features are multiples of four.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AttentionOp {
    /// How each operand is read: Q, K and V as `[batch, heads, positions, features]`, and then any mask as
    /// `[batch, heads, queries, keys]`. K and V may have fewer heads than Q.
    pub views: Vec<View>,
    pub scale: f32,
    /// For causal attention: query `i` sees the keys up to `i + lookahead`.
    pub lookahead: Option<isize>,
    pub undefined_rows: UndefinedRows,
}

/// The result of a query whose softmax is undefined: it sees no key, or one of its scores is NaN or +infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UndefinedRows {
    Nan,
    /// Zeros if it sees no key, and NaN otherwise.
    ZeroIfMasked,
    Zero,
}

impl AttentionOp {
    pub const QUERIES: usize = 0;
    pub const KEYS: usize = 1;
    pub const VALUES: usize = 2;
    pub const MASK: usize = 3;

    pub fn sizes(&self, operand: usize) -> [usize; 4] {
        std::array::from_fn(|axis| self.views[operand].shape[axis])
    }

    pub fn output(&self) -> Result<Shape> {
        let [batch, heads, queries, _] = self.sizes(Self::QUERIES);
        Shape::new([batch, queries, heads, self.sizes(Self::VALUES)[3]])
    }

    /// The query heads that share one head of K and V.
    pub fn group(&self) -> usize {
        self.sizes(Self::QUERIES)[1] / self.sizes(Self::KEYS)[1]
    }

    /// The multiplications and additions of both products.
    pub fn operations(&self) -> u64 {
        let ([batch, heads, queries, depth], [.., keys, features]) =
            (self.sizes(Self::QUERIES), self.sizes(Self::VALUES));
        [2, batch, heads, queries, keys, depth + features]
            .map(|size| size as u64)
            .into_iter()
            .fold(1, u64::saturating_mul)
    }
}
