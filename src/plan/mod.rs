//! The passes that plan a program. Each maps plain data to plain data, and none needs a GPU.
//!
//! [`optimize`] rewrites the graph of operations. [`schedule`], [`overlap`] and [`memory`] then work on its dispatches.

#[cfg(test)]
mod builder;
mod chains;
mod dead;
mod epilogue;
mod fold;
pub(crate) mod graph;
mod layout;
pub(crate) mod memory;
pub(crate) mod overlap;
pub(crate) mod schedule;

use graph::Graph;

/// No pass changes a byte of an integer result.
pub(crate) fn optimize(graph: Graph, fuse: bool) -> Graph {
    let graph = dead::drop_dead(fold::fold_constants(graph));
    if !fuse {
        return graph;
    }
    // Convolutions choose first, since a chain would swallow the bias or activation that they can take for free.
    let graph = dead::drop_dead(epilogue::fuse_epilogues(graph));
    layout::keep_channels_last(dead::drop_dead(chains::fuse_chains(graph)))
}
