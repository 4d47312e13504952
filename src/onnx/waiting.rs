//! How a run waits for the values that the host needs.
//!
//! A run is written once, as a future. When it blocks for its reads it is never pending, so `block_on` only polls it once.

use std::pin::Pin;

use crate::{Element, Tensor, error::Result};

/// Subgraphs nest, so their futures are boxed.
pub(super) type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Block,
    Await,
}

impl Waiting {
    pub async fn read<T: Element>(self, x: &Tensor) -> Result<Vec<T>> {
        let readback = x.read()?;
        match self {
            Self::Block => readback.wait(),
            Self::Await => readback.await,
        }
    }
}
