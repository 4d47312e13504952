//! Has attention, matrix products and elementwise formulas read their operands in place, through the slices, permutes and broadcasts
//! before them.

use std::iter::successors;

use super::graph::{Graph, Id, Scales, Source};
use crate::{
    op::{Op, attention::AttentionOp, formula::Map, state::Attend, view::View},
    shape::Shape,
};

/// An operand as a view of a node.
#[derive(Clone)]
pub(super) struct Viewed {
    pub source: Id,
    pub view: View,
}

impl Viewed {
    /// The same values as a view of the source's own operand, if the source only rearranges plain values.
    pub fn earlier(&self, graph: &Graph) -> Option<Self> {
        self.through(graph, View::reshape)
            .filter(|found| graph.nodes[found.source].value.scales == Scales::None)
    }

    fn through(&self, graph: &Graph, reshape: fn(&Shape, &Shape) -> Option<View>) -> Option<Self> {
        let node = &graph.nodes[self.source];
        let source = node.ids().next()?;
        let view = match node.op()? {
            Op::View(view) => view.clone(),
            Op::Reshape(shape) => reshape(&graph.nodes[source].value.shape, shape)?,
            _ => return None,
        };
        Some(Self { source, view: view.then(&self.view) })
    }

    fn earliest(self, graph: &Graph) -> Self {
        successors(Some(self), |viewed| viewed.earlier(graph)).last().expect("the list starts with one")
    }

    /// Exporters repeat each head of the keys and the values for the query heads that share it: they broadcast
    /// `[batch, heads, 1, positions, features]` along its third axis, and merge that into the second. If this view
    /// is such a result, this gives the heads before they were repeated.
    fn unrepeated(&self, graph: &Graph) -> Option<Self> {
        let merged = &graph.nodes[self.source];
        let repeating = &graph.nodes[merged.ids().next()?];
        let (Op::Reshape(shape), Op::View(repeated)) = (merged.op()?, repeating.op()?) else { return None };
        let (&[batch, heads, copies, positions, features], &[a, b, None, c, d]) =
            (&*repeated.shape, &repeated.axes[..])
        else {
            return None;
        };
        let whole = View::reshape(shape, &Shape::new([batch, heads * copies, positions, features]).ok()?)?;
        let source = repeating.ids().next().filter(|&id| graph.nodes[id].value.scales == Scales::None)?;
        let shape = Shape::new([batch, heads, positions, features]).ok()?;
        let view = View { shape, axes: vec![a, b, c, d], start: repeated.start.clone() };
        self.view.reads_as(&whole).then_some(Self { source, view })
    }
}

pub(super) fn fold_into_attention(mut graph: Graph) -> Graph {
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let Some(Op::Attention(op) | Op::Attend(Attend { new: op, .. })) = node.op() else { continue };
        let operand = |(source, view): (Id, &View)| Viewed { source, view: view.clone() }.earliest(&graph);
        let mut operands = Vec::from_iter(node.ids().zip(&op.views).map(operand));
        let [keys, values] =
            [AttentionOp::KEYS, AttentionOp::VALUES].map(|at| operands[at].unrepeated(&graph));
        // A cache holds as many heads as it is given.
        if let (Some(Op::Attention(_)), Some(keys), Some(values)) = (node.op(), keys, values)
            && keys.view.shape[1] == values.view.shape[1]
        {
            operands[AttentionOp::KEYS] = keys.earliest(&graph);
            operands[AttentionOp::VALUES] = values.earliest(&graph);
        }

        // The heads may be cut from slices of one projection.
        if let Some(Op::Attention(_)) = node.op() {
            operands =
                Vec::from_iter(operands.into_iter().map(|x| before_copies(&graph, x, View::keeps_last_axis)));
        }

        let node = &mut graph.nodes[id];
        if let Source::Op(Op::Attention(op) | Op::Attend(Attend { new: op, .. })) = &mut node.source {
            redirect(&mut node.operands, &mut op.views, operands);
        }
    }
    graph
}

pub(super) fn fold_into_products(mut graph: Graph) -> Graph {
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let Some(Op::MatMul(op)) = node.op() else { continue };
        let side = |(source, view): (Id, &View)| {
            before_copies(&graph, Viewed { source, view: view.clone() }, |_, _| true)
        };
        let sides = Vec::from_iter(node.ids().zip(&op.views).map(side));
        let node = &mut graph.nodes[id];
        if let Source::Op(Op::MatMul(op)) = &mut node.source {
            redirect(&mut node.operands, &mut op.views, sides);
        }
    }
    graph
}

fn redirect(operands: &mut [Option<Id>], views: &mut [View], new: Vec<Viewed>) {
    let places = operands.iter_mut().flatten().zip(views);
    places.zip(new).for_each(|((source, view), new)| (*source, *view) = (new.source, new.view));
}

/// No later pass may take a formula apart or join it to another, since those know nothing of its views.
pub(super) fn fold_into_formulas(mut graph: Graph) -> Graph {
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let Some(Op::Map(map)) = node.op() else { continue };
        let operands = Vec::from_iter(node.ids().map(|source| {
            let view = View::broadcast(&graph.nodes[source].value.shape, &map.shape);
            let operand = Viewed { source, view: view.expect("a formula's operands broadcast") };
            // A view that moves the last axis stays, since it may be no more than a change between the dense layout and
            // channels-last, which costs nothing.
            before_copies(&graph, operand, View::keeps_last_axis)
        }));
        if operands.iter().map(|operand| operand.source).ne(node.ids()) {
            let (sources, views) =
                operands.into_iter().map(|operand| (Some(operand.source), operand.view)).unzip();
            let map = Map { views, ..map.clone() };
            (graph.nodes[id].source, graph.nodes[id].operands) = (Source::Op(Op::Map(map)), sources);
        }
    }
    graph
}

/// Steps back over the views that would copy an operand, as far as `folds` accepts each with the shape of its source.
fn before_copies(graph: &Graph, operand: Viewed, folds: fn(&View, &Shape) -> bool) -> Viewed {
    let (mut best, mut current) = (operand.clone(), operand);
    while let Some(earlier) = current.through(graph, View::split_axes)
        && let source = &graph.nodes[earlier.source].value
        && source.scales != Scales::Other
    {
        if let Some(Op::View(view)) = graph.nodes[current.source].op() {
            if !folds(view, &source.shape) {
                break;
            }
            best = earlier.clone();
        }
        current = earlier;
    }
    best
}
