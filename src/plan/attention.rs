//! Finds attention that is spelled out in several operations.

use super::{
    graph::{Graph, Id, Insertions, Node, Scales, Source, Value},
    views::Viewed,
};
use crate::{
    op::{
        Op,
        attention::{AttentionOp, MOST_VALUE_FEATURES, UndefinedRows},
        formula::{Argument, Function, Step},
        layer::Layer,
        normalize::Normalization,
        view::{View, broadcast_shape},
    },
    shape::Shape,
};

/// The kernel sums over all keys in one workgroup. On a CPU adapter that has a limit, which is higher than this
/// for any features that are found.
const MOST_KEYS_FOUND: usize = 4096;
const MOST_KEY_FEATURES_FOUND: usize = 256;

/// Replaces two batched products around a softmax, with their scales and mask, by attention. Floats then round
/// differently, so only an importer asks for this.
pub(super) fn find_attention(mut graph: Graph) -> Graph {
    let (uses, mut inserted) = (graph.uses(), Insertions::new(&graph));
    for id in 0..graph.nodes.len() {
        let Some((op, operands, result)) = attention_ending_at(&graph, &uses, id) else { continue };
        let node = &mut graph.nodes[id];
        let value = Value {
            shape: op.output().expect("it has as many elements as the product"),
            ..node.value.clone()
        };
        let source = Source::Op(Op::Attention(op));
        let attention = Node { source, operands, value, methods: vec!["attention"], name: node.name.clone() };
        node.operands = vec![Some(inserted.before(id, attention))];
        (node.source, node.methods) = (Source::Op(Op::View(result)), vec!["permute"]);
    }
    inserted.apply(graph)
}

/// A side of a product, with four axes. One of three axes gets a single head.
fn as_heads(Viewed { source, view }: Viewed) -> Option<Viewed> {
    Some(Viewed { source, view: view.then(&View::reshape(&view.shape, &with_heads(&view.shape)?)?) })
}

/// Steps back over views and multiplications by a number. Returns the product of those numbers too.
fn unscaled(graph: &Graph, mut operand: Viewed) -> (Viewed, f32) {
    let mut scale = 1.0;
    loop {
        if let Some(earlier) = operand.earlier(graph) {
            operand = earlier;
        } else if let Some((earlier, factor)) = scaled(graph, operand.source) {
            (operand.source, scale) = (earlier, scale * factor);
        } else {
            return (operand, scale);
        }
    }
}

fn with_heads(shape: &Shape) -> Option<Shape> {
    match **shape {
        [batch, rows, columns] => Shape::new([batch, 1, rows, columns]).ok(),
        [_, _, _, _] => Some(shape.clone()),
        _ => None,
    }
}

/// The step of an elementwise node that has only one.
fn lone_step(graph: &Graph, id: Id) -> Option<&Step> {
    match graph.nodes[id].op()? {
        Op::Map(map) if map.formula.steps.len() == 1 => map.formula.steps.first(),
        _ => None,
    }
}

fn is_alike(graph: &Graph, a: Id, b: Id) -> bool {
    let [a, b] = [a, b].map(|id| &graph.nodes[id].value);
    (&a.shape, a.dtype, a.scales) == (&b.shape, b.dtype, b.scales)
}

/// If node `id` multiplies or divides a tensor by an ordinary number: that tensor, and the factor.
fn scaled(graph: &Graph, id: Id) -> Option<(Id, f32)> {
    use Argument::{Constant, Operand};
    let step = lone_step(graph, id).filter(|step| !step.integers)?;
    let factor = match (step.function, &step.arguments[..]) {
        (Function::Mul, &[Operand(0), Constant(bits)] | &[Constant(bits), Operand(0)]) => {
            f32::from_bits(bits)
        }
        (Function::Div, &[Operand(0), Constant(bits)]) => f32::from_bits(bits).recip(),
        _ => return None,
    };
    let x = graph.nodes[id].ids().next().filter(|&x| is_alike(graph, x, id))?;
    (1e-6..1e6).contains(&factor.abs()).then_some((x, factor))
}

/// If node `id` is a plain batched product of floats: its left side, and its right side transposed.
fn product(graph: &Graph, id: Id) -> Option<[Viewed; 2]> {
    let node = &graph.nodes[id];
    let Op::MatMul(op) = node.op()? else { return None };
    let sources = [node.operands[Layer::INPUT]?, node.operands[Layer::WEIGHTS]?];
    let dtype = op.layer.dtype;
    let is_plain = op.layer == Layer::plain(dtype) && dtype.is_float() && node.ids().count() == 2;
    let is_batched = op.rows() > op.views[0].shape[op.own_axis()] && op.full_output().ok()? == op.output;
    (is_plain && is_batched && sources.iter().all(|&side| graph.nodes[side].value.dtype == dtype))
        .then(|| [0, 1].map(|side| Viewed { source: sources[side], view: op.views[side].clone() }))
}

/// If node `id` is `select(x != x, 0, x)`: `x`.
fn without_nan(graph: &Graph, uses: &[usize], id: Id) -> Option<Id> {
    use Argument::{Constant, Operand};
    let is = |id: Id, function: Function, arguments: &[Argument]| {
        lone_step(graph, id).is_some_and(|step| step.function == function && step.arguments == arguments)
    };
    let &[Some(test), Some(x)] = &graph.nodes[id].operands[..] else { return None };
    let matches = is(id, Function::Select, &[Operand(0), Constant(0), Operand(1)])
        && is(test, Function::NotEqual, &[Operand(0), Operand(0)])
        && graph.nodes[test].operands == [Some(x)];
    (matches && is_alike(graph, x, id) && [uses[test], uses[x]] == [1, 2]).then_some(x)
}

/// Scores as `scale * Q K^T + mask`.
struct Scores {
    sides: [Viewed; 2],
    scale: f32,
    mask: Option<Id>,
}

/// If node `id` is a scaled product that has one reader.
fn unmasked(graph: &Graph, uses: &[usize], mut id: Id) -> Option<Scores> {
    let mut scale = 1.0;
    while let Some((earlier, factor)) = scaled(graph, id).filter(|_| uses[id] == 1) {
        (id, scale) = (earlier, scale * factor);
    }
    product(graph, id).filter(|_| uses[id] == 1).map(|sides| Scores { sides, scale, mask: None })
}

/// If node `id` is a sum that has one reader: each way to see it as a tensor of its own kind, and a mask that broadcasts to that.
fn masked(graph: &Graph, uses: &[usize], id: Id) -> Vec<[Id; 2]> {
    let is_sum = lone_step(graph, id).is_some_and(|step| step.function == Function::Add) && uses[id] == 1;
    let (true, &[Some(a), Some(b)]) = (is_sum, &graph.nodes[id].operands[..]) else { return Vec::new() };
    let dtype = |id: Id| graph.nodes[id].value.dtype;
    let fits = |&[x, mask]: &[Id; 2]| is_alike(graph, x, id) && dtype(mask) == dtype(id);
    [[a, b], [b, a]].into_iter().filter(fits).collect()
}

fn scores(graph: &Graph, uses: &[usize], id: Id) -> Option<Scores> {
    let with_mask = |[x, mask]: [Id; 2]| Some(Scores { mask: Some(mask), ..unmasked(graph, uses, x)? });
    unmasked(graph, uses, id).or_else(|| masked(graph, uses, id).into_iter().find_map(with_mask))
}

/// Where two masks are added to the scores of a softmax, adds them to each other first. Attention takes only one.
pub(super) fn sum_masks(mut graph: Graph) -> Graph {
    let (uses, mut inserted) = (graph.uses(), Insertions::new(&graph));
    let is_softmax =
        |node: &&Node| matches!(node.op(), Some(Op::Normalize { kind: Normalization::Softmax, .. }));
    let inputs = Vec::from_iter(graph.nodes.iter().filter(is_softmax).filter_map(|node| node.ids().next()));
    let split = |outer: Id| {
        masked(&graph, &uses, outer).into_iter().find_map(|[inner, second]| {
            let is_product = |&[x, _]: &[Id; 2]| unmasked(&graph, &uses, x).is_some();
            let [products, first] = masked(&graph, &uses, inner).into_iter().find(is_product)?;
            let [a, b] = [first, second].map(|mask| &graph.nodes[mask].value);
            let is_plain = [a, b].iter().all(|mask| mask.scales == Scales::None) && first != second;
            Some((
                outer,
                products,
                [first, second],
                broadcast_shape(&[&a.shape, &b.shape]).ok().filter(|_| is_plain)?,
            ))
        })
    };
    for (outer, products, masks, shape) in Vec::from_iter(inputs.into_iter().filter_map(split)) {
        let mut sum = graph.nodes[outer].clone();
        let Source::Op(Op::Map(map)) = &mut sum.source else { unreachable!("a sum is a map") };
        (map.shape, sum.value.shape, sum.operands) = (shape.clone(), shape, masks.map(Some).into());
        graph.nodes[outer].operands = vec![Some(products), Some(inserted.before(outer, sum))];
    }
    inserted.apply(graph)
}

/// The attention whose second product is node `id`, its operands, and the view of its result that gives that node.
fn attention_ending_at(
    graph: &Graph,
    uses: &[usize],
    id: Id,
) -> Option<(AttentionOp, Vec<Option<Id>>, View)> {
    let [Viewed { source: weights, view }, values] = product(graph, id)?;
    if uses[weights] != 1 || !view.reads_as(&View::whole(&graph.nodes[weights].value.shape)) {
        return None;
    }
    let (softmax, undefined_rows) =
        without_nan(graph, uses, weights).map_or((weights, UndefinedRows::Nan), |x| (x, UndefinedRows::Zero));
    let (shape, input) = (&graph.nodes[softmax].value.shape, graph.nodes[softmax].ids().next()?);
    let &Op::Normalize { kind: Normalization::Softmax, rows, .. } = graph.nodes[softmax].op()? else {
        return None;
    };
    let is_along_keys =
        rows.inner == 1 && Some(&rows.length) == shape.last() && is_alike(graph, input, softmax);
    let Scores { sides, mut scale, mask } = scores(graph, uses, input).filter(|_| is_along_keys)?;

    let mut operands = Vec::new();
    for side in sides {
        let (operand, factor) = unscaled(graph, as_heads(side)?);
        scale *= factor;
        operands.push(operand);
    }
    let transposed = as_heads(values)?;
    let view = transposed.view.then(&View::permute(&transposed.view.shape, &[0, 1, 3, 2]).ok()?);
    operands.push(Viewed { view, ..transposed });
    if let Some(source) = mask {
        let view = View::broadcast(&graph.nodes[source].value.shape, shape).ok()?;
        operands.push(Viewed { source, view: view.then(&View::reshape(shape, &with_heads(shape)?)?) });
    }
    let (operands, views) = operands.into_iter().map(|operand| (Some(operand.source), operand.view)).unzip();
    let op = AttentionOp { views, scale, lookahead: None, undefined_rows };

    let ([.., keys, depth], [.., features]) = (op.sizes(AttentionOp::KEYS), op.sizes(AttentionOp::VALUES));
    let fits = keys <= MOST_KEYS_FOUND && depth <= MOST_KEY_FEATURES_FOUND && features <= MOST_VALUE_FEATURES;
    let by_heads = View::permute(&op.output().ok()?, &[0, 2, 1, 3]).ok()?;
    let result = by_heads.then(&View::reshape(&by_heads.shape, &graph.nodes[id].value.shape)?);
    (fits && depth.is_multiple_of(4) && features.is_multiple_of(4) && scale.is_normal())
        .then_some((op, operands, result))
}
