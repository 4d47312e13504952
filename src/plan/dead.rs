//! Drops the nodes that no output needs.

use super::graph::Graph;

pub(super) fn drop_dead(graph: Graph) -> Graph {
    let mut live = vec![false; graph.nodes.len()];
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
    use crate::{dtype::DType, op::formula::Function, plan::sketch::Sketch};

    #[test]
    fn keeps_what_outputs_need_and_renumbers_it() {
        let mut sketch = Sketch::default();
        let [unused, x] = [(); 2].map(|()| sketch.input(DType::F32, &[4]));
        let exp = sketch.map("exp", Function::Exp, &[x]);
        let dead = sketch.map("add", Function::Add, &[exp, unused]);
        sketch.map("sin", Function::Sin, &[dead]);
        let y = sketch.map("mul", Function::Mul, &[exp, x]);

        let graph = drop_dead(sketch.finish(&[y, x]));
        assert_eq!(Sketch::describe(&graph), ["exp(0)", "mul(1, 0)"]);
        assert_eq!(graph.outputs, [2, 0]);
    }
}
