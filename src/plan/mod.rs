//! The passes that plan a program. Each maps plain data to plain data, and none needs a GPU.
//!
//! [`optimize`] rewrites the graph of operations. [`concat`] guides its lowering, and [`schedule`], [`overlap`] and [`memory`] work on its dispatches.

mod addition;
mod attention;
#[cfg(test)]
mod builder;
mod chains;
pub(crate) mod concat;
mod dead;
mod epilogue;
mod excite;
mod fold;
mod gates;
pub(crate) mod graph;
mod layout;
mod lookup;
pub(crate) mod memory;
pub(crate) mod overlap;
mod ranges;
mod repeats;
mod requantize;
pub(crate) mod schedule;
mod short_caches;
mod views;

use graph::Graph;
pub(crate) use short_caches::for_short_caches;

/// What the passes may do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    /// Gives each operation its own dispatches.
    pub unfused: bool,
    /// Allows fusion that rounds floats differently. Without it, no pass changes a byte of an integer result.
    pub reassociate: bool,
}

pub(crate) fn optimize(graph: Graph, options: Options) -> Graph {
    type Pass = fn(Graph) -> Graph;
    let folding: &[Pass] = &[fold::fold_constants];
    let reassociation: &[Pass] = &[attention::sum_masks, attention::find_attention, fold::fold_constants];
    // Convolutions choose ahead of chains, which would swallow the bias or activation that they can take for free.
    let fusion: &[Pass] = &[
        views::fold_into_attention,
        views::fold_into_products,
        epilogue::fuse_epilogues,
        lookup::fuse_lookups,
        requantize::fuse_quantizations,
        chains::fuse_chains,
    ];
    let after_chains: &[Pass] = &[
        layout::keep_channels_last,
        excite::fuse_excitations,
        chains::fuse_additions,
        views::fold_into_formulas,
        repeats::merge_repeats,
        ranges::fuse_ranges,
    ];
    let passes = match options {
        Options { unfused: true, .. } => folding.to_vec(),
        Options { reassociate: false, .. } => [folding, fusion, after_chains].concat(),
        Options { reassociate: true, .. } => {
            [folding, reassociation, fusion, &[gates::fuse_gates], after_chains].concat()
        }
    };
    passes.into_iter().fold(graph, |graph, pass| dead::drop_dead(pass(graph)))
}
