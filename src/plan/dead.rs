//! Drops the nodes that no output and no state needs.

use super::graph::Graph;
use crate::op::Op;

pub(super) fn drop_dead(graph: Graph) -> Graph {
    let mut live = Vec::from_iter(graph.nodes.iter().map(|node| node.op().is_some_and(Op::has_effect)));
    graph.outputs.iter().for_each(|&id| live[id] = true);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if live[id] {
            node.ids().for_each(|operand| live[operand] = true);
        }
    }

    let (mut kept, mut moved) = (Graph::default(), vec![0; live.len()]);
    for (id, mut node) in graph.nodes.into_iter().enumerate().filter(|&(id, _)| live[id]) {
        node.operands.iter_mut().flatten().for_each(|operand| *operand = moved[*operand]);
        moved[id] = kept.push(node);
    }
    Graph { outputs: graph.outputs.iter().map(|&id| moved[id]).collect(), ..kept }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{dtype::DType, op::formula::Function, plan::builder::GraphBuilder};

    #[test]
    fn keeps_what_outputs_need_and_renumbers_it() {
        let mut builder = GraphBuilder::default();
        let [unused, x] = [(); 2].map(|()| builder.input(DType::F32, &[4]));
        let exp = builder.map("exp", Function::Exp, &[x]);
        let dead = builder.map("add", Function::Add, &[exp, unused]);
        builder.map("sin", Function::Sin, &[dead]);
        let y = builder.map("mul", Function::Mul, &[exp, x]);

        let graph = drop_dead(builder.finish(&[y, x]));
        assert_eq!(GraphBuilder::describe(&graph), ["exp(0)", "mul(1, 0)"]);
        assert_eq!(graph.outputs, [2, 0]);
    }
}
