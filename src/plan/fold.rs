//! Folds what is known before the first run: scalars, and moves that cancel or combine.
//!
//! An operation on constants alone never reaches the graph, since tracing runs it at once. Dispatches on
//! constants within an operation are left to [`schedule`](super::schedule).

use super::graph::{Graph, Id, Source};
use crate::op::{Op, formula::Argument, view::View};

pub(super) fn fold_constants(mut graph: Graph) -> Graph {
    let mut replacement: Vec<Id> = (0..graph.nodes.len()).collect();
    for id in 0..graph.nodes.len() {
        graph.nodes[id].operands.iter_mut().flatten().for_each(|operand| *operand = replacement[*operand]);
        inline_scalars(&mut graph, id);
        combine_moves(&mut graph, id);
        replacement[id] = unchanged_operand(&graph, id).unwrap_or(id);
    }
    graph.outputs.iter_mut().for_each(|output| *output = replacement[*output]);
    graph
}

/// A scalar in a formula needs no buffer, which leaves room for longer chains.
fn inline_scalars(graph: &mut Graph, id: Id) {
    let Some((mut map, operands)) =
        graph.as_map(id).filter(|_| matches!(graph.nodes[id].op(), Some(Op::Map(_))))
    else {
        return;
    };
    for argument in map.formula.arguments_mut() {
        if let Argument::Operand(index) = *argument {
            *argument = graph.nodes[operands[index]].value.scalar.map_or(*argument, Argument::Constant);
        }
    }
    graph.set_map(id, map, &operands);
}

fn combine_moves(graph: &mut Graph, id: Id) {
    let node = &graph.nodes[id];
    let Some(earlier) = node.ids().next().map(|operand| &graph.nodes[operand]) else { return };
    let combined = match (earlier.op(), node.op()) {
        (Some(Op::View(inner)), Some(Op::View(outer))) => Op::View(inner.then(outer)),
        (Some(Op::Reshape(_)), Some(Op::Reshape(shape))) => Op::Reshape(shape.clone()),
        _ => return,
    };
    let operands = earlier.operands.clone();
    (graph.nodes[id].source, graph.nodes[id].operands) = (Source::Op(combined), operands);
}

fn unchanged_operand(graph: &Graph, id: Id) -> Option<Id> {
    let node = &graph.nodes[id];
    let operand = node.ids().next()?;
    let changes_nothing = match node.op()? {
        Op::View(view) => *view == View::whole(&view.shape),
        Op::Reshape(_) | Op::Cast(_) => true,
        _ => false,
    };
    (changes_nothing && node.value == graph.nodes[operand].value).then_some(operand)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        dtype::DType,
        op::formula::Function,
        plan::{builder::GraphBuilder, dead::drop_dead},
    };

    #[test]
    fn scalars_become_part_of_their_formula() {
        let mut builder = GraphBuilder::default();
        let (x, two) = (builder.input(DType::F32, &[4]), builder.scalar(2.0));
        let y = builder.map("div", Function::Div, &[two, x]);
        let graph = drop_dead(fold_constants(builder.finish(&[y])));
        assert_eq!(GraphBuilder::describe(&graph), ["div(0)"]);
        assert_eq!(
            graph.as_map(1).unwrap().0.formula.steps[0].arguments,
            [Argument::float(2.0), Argument::Operand(0)]
        );
    }

    #[test]
    fn moves_combine_and_cancel() {
        let mut builder = GraphBuilder::default();
        let x = builder.input(DType::F32, &[2, 3, 4]);
        let once = builder.permute(x, &[1, 2, 0]);
        let twice = builder.permute(once, &[1, 2, 0]);
        let thrice = builder.permute(twice, &[1, 2, 0]);
        let flat = builder.reshape(thrice, &[24]);
        let back = builder.reshape(flat, &[2, 3, 4]);

        let graph = drop_dead(fold_constants(builder.finish(&[twice, back])));
        assert_eq!(
            (GraphBuilder::describe(&graph), &graph.outputs),
            (vec!["permute(0)".to_owned()], &vec![1, 0])
        );
        assert_eq!(
            graph.nodes[1].op(),
            Some(&Op::View(View::permute(&graph.nodes[0].value.shape, &[2, 0, 1]).unwrap()))
        );
    }
}
