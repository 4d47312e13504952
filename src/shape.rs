//! Shapes whose sizes are known to fit a shader's 32-bit indices.

use std::{fmt, ops::Deref};

use crate::error::{Result, bail, ensure};

/// The most elements in a tensor, and the most positions along an axis, padding included.
pub(crate) const MAX_ELEMENTS: usize = i32::MAX as usize;
const MAX_RANK: usize = 16;

/// Checks the length of a list of positions along one axis, before the host makes it.
pub(crate) fn check_listed(positions: usize) -> Result<()> {
    const MOST: usize = 1 << 25;
    if positions > MOST {
        bail!(Limit, "one axis would read {positions} listed positions, and the limit is {MOST}");
    }
    Ok(())
}

/// The sizes of a tensor's axes. The product of any of them is at most [`MAX_ELEMENTS`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape(Vec<usize>);

impl Shape {
    pub fn new(sizes: impl Into<Vec<usize>>) -> Result<Self> {
        let sizes = sizes.into();
        if sizes.len() > MAX_RANK {
            bail!(Limit, "a tensor has at most {MAX_RANK} axes, not {}", sizes.len());
        }
        // An empty axis counts as one, so that it cannot hide an overflow among the others.
        let bound = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
        if bound.is_none_or(|bound| bound > MAX_ELEMENTS) {
            bail!(Limit, "shape {sizes:?} exceeds the limit of {MAX_ELEMENTS} elements");
        }
        Ok(Self(sizes))
    }

    pub fn elements(&self) -> usize {
        self.0.iter().product()
    }

    /// Resolves an axis that counts from the end when negative.
    pub fn axis(&self, axis: isize) -> Result<usize> {
        let rank = self.len() as isize;
        ensure!((-rank..rank).contains(&axis), "axis {axis} does not exist in shape {self:?}");
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// The same shape with one size changed.
    pub fn with(&self, axis: usize, size: usize) -> Result<Self> {
        Self::new([&self[..axis], &[size], &self[axis + 1..]].concat())
    }

    /// The number of elements in the axes after `axis`.
    pub fn inner(&self, axis: usize) -> usize {
        self.iter().skip(axis + 1).product()
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
