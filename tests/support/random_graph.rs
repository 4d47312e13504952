//! Random graphs over images, with the CPU's value for every node.
//!
//! A node that others read is exact, so its value must match bit for bit however it is computed. Whatever rounds
//! freely is a leaf.

use fastrand::Rng;
use tensor8::{
    Addition, Attention, Conv2d,
    DType::{self, F16, F32, I8, I32, U8},
    Norm, Pool2d, Quant, Result, Tensor, f16,
};

use super::{Host, HostQuant, conv_case::ConvCase, tensor};
use crate::reference::{Window, add, array, broadcast, conv::Geometry, index_of, pool, positions, reduce};

const MOST_ELEMENTS: usize = 12_000;

/// Computes a node from the tensors of all before it.
type Apply = Box<dyn Fn(&[Tensor]) -> Result<Tensor>>;

pub struct Node {
    pub name: &'static str,
    pub expected: Host,
    /// Relative to 1 or the value, whichever is larger.
    pub tolerance: f64,
    apply: Apply,
}

/// The first node is the input.
pub struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<usize>,
}

/// Each is given the node to start from, and may decline it.
type Maker = fn(&Graph, usize, &mut Rng) -> Option<Node>;

fn exact(
    name: &'static str,
    expected: Host,
    apply: impl Fn(&[Tensor]) -> Result<Tensor> + 'static,
) -> Option<Node> {
    Some(Node { name, expected, tolerance: 0.0, apply: Box::new(apply) })
}

impl Graph {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(1..4), rng.usize(1..25), rng.usize(1..13), rng.usize(1..13)];
        let dtype = [F32, I8, U8][rng.usize(..3)];
        let input = Host::random(rng, dtype, &shape).quantized(rng, None);
        let first = exact("input", input, |values| Ok(values[0].clone()));
        let mut graph = Self { nodes: Vec::from_iter(first), outputs: Vec::new() };

        let makers: [Maker; 24] = [
            conv, conv, conv, add_q8, add_q8, pool, convert, convert, arithmetic, arithmetic, relu, pick,
            permute, concat, reshape, matmul, float_conv, half, half, dynamic, attention, gram, branches,
            excite,
        ];
        let count = rng.usize(4..14);
        while graph.nodes.len() < count {
            // Mostly a chain, which gives the planner something to fuse.
            let from =
                if rng.usize(..4) == 0 { rng.usize(..graph.nodes.len()) } else { graph.nodes.len() - 1 };
            let node = makers[rng.usize(..makers.len())](&graph, from, rng);
            graph.nodes.extend(node.filter(|node| (1..=MOST_ELEMENTS).contains(&node.expected.values.len())));
        }
        graph.outputs = (1..count).filter(|&index| index == count - 1 || rng.usize(..5) == 0).collect();
        graph.outputs.push(count);
        graph.nodes.push(leaf(&graph, graph.partner(rng, |x| x.dtype != F16), rng));
        graph
    }

    /// The tensor of every node.
    pub fn evaluate(&self, input: &Tensor) -> Result<Vec<Tensor>> {
        let mut values = vec![input.clone()];
        for node in &self.nodes[1..] {
            values.push((node.apply)(&values)?);
        }
        Ok(values)
    }

    fn value(&self, index: usize) -> &Host {
        &self.nodes[index].expected
    }

    /// Any node that passes the test. The caller knows of one.
    fn partner(&self, rng: &mut Rng, suits: impl Fn(&Host) -> bool) -> usize {
        rng.choice(Vec::from_iter((0..self.nodes.len()).filter(|&index| suits(self.value(index))))).unwrap()
    }
}

fn byte_quant(rng: &mut Rng, scale: f32) -> HostQuant {
    let dtype = [I8, U8][rng.usize(..2)];
    HostQuant::random(rng, dtype, None, 1, scale)
}

/// Bytes from whole steps of their scale.
fn encoded(quant: &HostQuant, shape: &[usize], steps: impl Iterator<Item = f64>) -> Host {
    let values = steps.map(|steps| quant.saturate(steps, quant.zero_points[0])).collect();
    Host { quant: Some(quant.clone()), ..Host::new(quant.dtype, shape, values) }
}

fn scale(x: &Host) -> f32 {
    x.quant_or_identity().scales[0]
}

fn conv(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| !x.is_float())?;
    let groups = rng.choice([1, 1, 2, x.shape[1]]).filter(|&groups| x.shape[1].is_multiple_of(groups))?;
    let mut window = Window::same(&[rng.usize(1..4), rng.usize(1..4)]);
    // Half keep their shape, so that they can be added to their input.
    let keeps = rng.bool();
    if !keeps {
        (window.stride, window.before) = (vec![rng.usize(1..3), rng.usize(1..3)], vec![rng.usize(1..4); 2]);
    }
    let geometry = Geometry {
        batch: x.shape[0],
        groups,
        group_in: x.shape[1] / groups,
        group_out: if keeps { x.shape[1] / groups } else { rng.usize(1..=24usize.div_ceil(groups)) },
        sizes: x.shape[2..].to_vec(),
        window,
        transposed: (rng.usize(..4) == 0).then(|| vec![0; 2]),
    };
    geometry.output_shape().iter().all(|&size| size > 0).then_some(())?;
    let types = [x.dtype, I8, [I8, U8][rng.usize(..2)]];
    let case = ConvCase::new(rng.u64(..), geometry, types, rng.usize(..4) == 0).on(x);
    exact("conv", case.result(), move |values| case.apply_2d(&values[from]))
}

fn add_q8(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let a = Some(graph.value(from)).filter(|a| !a.is_float())?;
    let other = graph.partner(rng, |b| !b.is_float() && b.shape == a.shape);
    let b = graph.value(other);
    let output = byte_quant(rng, scale(a).max(scale(b)));
    let ratios = [a, b].map(|x| scale(x) / output.scales[0]);
    let sums = a.centered().into_iter().zip(b.centered()).map(|(a, b)| add::fixed_point(a, b, ratios));
    exact("add_with", encoded(&output, &a.shape, sums), move |values| {
        values[from].add_with(&values[other], &Addition::new().output(output.constants()))
    })
}

fn pool(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = graph.value(from);
    let window =
        Window { stride: vec![rng.usize(1..3); 2], ..Window::same(&[rng.usize(1..4), rng.usize(1..4)]) };
    let (shape, contents) = pool::windows(&x.centered(), &x.shape, &window, false);
    let options = Pool2d::new(array(&window.kernel)).stride(array(&window.stride)).count_padding(false);
    let options = options.padding_sides(array(&window.before), array(&window.after));
    let maxima = contents.iter().map(|window| window.values.iter().copied().fold(f64::MIN, f64::max));
    let mean = |window: &pool::Contents| {
        f64::from(
            (window.values.iter().sum::<f64>() as f32 * (1.0 / window.values.len() as f32)).round_ties_even(),
        )
    };
    match &x.quant {
        Some(quant) if rng.bool() => {
            exact("avg_pool2d", encoded(quant, &shape, contents.iter().map(mean)), move |values| {
                values[from].avg_pool2d(&options)
            })
        }
        quant => {
            let expected = match quant {
                Some(quant) => encoded(quant, &shape, maxima),
                None => Host::new(x.dtype, &shape, maxima.collect()),
            };
            exact("max_pool2d", expected, move |values| values[from].max_pool2d(&options))
        }
    }
}

fn convert(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = graph.value(from);
    if !x.is_float() {
        let reals = x.centered().iter().map(|&steps| f64::from(steps as f32 * scale(x))).collect();
        return exact("dequantize", Host::new(F32, &x.shape, reals), move |values| values[from].dequantize());
    }
    let quant = byte_quant(rng, 0.02);
    let steps = x.values.iter().map(|&real| f64::from((real as f32 / quant.scales[0]).round_ties_even()));
    exact("quantize", encoded(&quant, &x.shape, steps), move |values| {
        values[from].quantize(quant.constants())
    })
}

/// To bytes that cover the node's own range, and back.
fn dynamic(graph: &Graph, from: usize, _: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| x.dtype == F32)?;
    let [low, high] = [f64::min, f64::max].map(|extreme| x.values.iter().copied().fold(0.0, extreme) as f32);
    let quant = Quant::from_range(U8, low, high).ok()?;
    let (scale, zero) = (quant.scales().ok()?[0], quant.zero_points().ok()?[0] as f32);
    let rounded =
        |&real: &f64| f64::from((real as f32 / scale).round_ties_even().clamp(-zero, 255.0 - zero) * scale);
    let expected = Host::new(F32, &x.shape, x.values.iter().map(rounded).collect());
    exact("quantize_dynamic", expected, move |values| values[from].quantize_dynamic(U8)?.dequantize())
}

/// A mask leaves each query one key, so that the result is that key's value.
fn attention(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| x.is_float())?;
    let (keys, queries) = (x.shape[2], rng.usize(1..20));
    let seen = Vec::from_iter((0..queries).map(|_| rng.usize(..keys)));
    let mask = Vec::from_iter(seen.iter().flat_map(|&seen| (0..keys).map(move |key| key == seen)));
    let (values, prepare) = positives(x);
    let shape = vec![x.shape[0], x.shape[1], queries, x.shape[3]];
    let q = small_integers(rng, x.dtype, &shape);
    let expected = moved(&Host { values, ..x.clone() }, shape, |at| vec![at[0], at[1], seen[at[2]], at[3]]);
    exact("attention", expected, move |values| {
        let (device, x) = (values[0].device(), prepare(&values[from])?);
        q.upload(device).attention(&x, &x, &Attention::new().mask(&tensor(device, &mask, [queries, keys])))
    })
}

/// With another node, or with a constant that is broadcast.
fn arithmetic(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    type Method = fn(&Tensor, &Tensor) -> Result<Tensor>;
    type Function = fn(f32, f32) -> f32;
    let a = Some(graph.value(from)).filter(|a| a.dtype == F32)?;
    let functions: [(&str, Method, Function); 4] = [
        ("add", |a, b| a.add(b), |a, b| a + b),
        ("sub", |a, b| a.sub(b), |a, b| a - b),
        ("maximum", |a, b| a.maximum(b), f32::max),
        ("mul", |a, b| a.mul(b), |a, b| a * b),
    ];
    let other = rng.bool().then(|| graph.partner(rng, |b| b.dtype == F32 && b.shape == a.shape));
    // Products of nodes would soon be subnormal, which GPUs may flush.
    let (name, method, function) = functions[rng.usize(..if other.is_some() { 3 } else { 4 })];
    let shape =
        Vec::from_iter(a.shape[rng.usize(..=4)..].iter().map(|&size| if rng.bool() { size } else { 1 }));
    let b = other.map_or_else(|| Host::random(rng, F32, &shape), |other| graph.value(other).clone());
    let pairs = a.values.iter().zip(broadcast(&b.values, &b.shape, &a.shape));
    let expected =
        Host::new(F32, &a.shape, pairs.map(|(&a, b)| function(a as f32, b as f32).into()).collect());
    exact(name, expected, move |values| {
        method(
            &values[from],
            &other.map_or_else(|| b.upload(values[0].device()), |other| values[other].clone()),
        )
    })
}

fn relu(graph: &Graph, from: usize, _: &mut Rng) -> Option<Node> {
    let x = graph.value(from);
    let zero = f64::from(x.quant.as_ref().map_or(0, |quant| quant.zero_points[0]));
    let expected = Host { values: x.values.iter().map(|value| value.max(zero)).collect(), ..x.clone() };
    exact("relu", expected, move |values| values[from].relu())
}

/// The elements of `x` at the position that `source` gives for each one of `shape`.
fn moved(x: &Host, shape: Vec<usize>, source: impl Fn(Vec<usize>) -> Vec<usize>) -> Host {
    let value = |at| x.values[index_of(source(at).into_iter().map(|at| at as isize), &x.shape).unwrap()];
    Host { values: positions(&shape).map(value).collect(), shape, ..x.clone() }
}

/// A slice or a gather.
fn pick(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let (x, axis) = (graph.value(from), rng.usize(..4));
    let (start, step, gathers) = (rng.usize(..x.shape[axis]), rng.choice([1isize, 2, -1, -3])?, rng.bool());
    let mut picked = Vec::from_iter(start..x.shape[axis]);
    if step < 0 {
        picked.reverse();
    }
    let mut picked = Vec::from_iter(picked.into_iter().step_by(step.unsigned_abs()));
    if gathers {
        picked.extend([0, start]);
        rng.shuffle(&mut picked);
    }
    let mut shape = x.shape.clone();
    shape[axis] = picked.len();
    let expected = moved(x, shape, |mut at| {
        at[axis] = picked[at[axis]];
        at
    });
    let indices = Vec::from_iter(picked.iter().map(|&index| index as i32));
    exact(if gathers { "gather" } else { "slice" }, expected, move |values| match gathers {
        true => values[from].gather(axis as isize, &tensor(values[0].device(), &indices, [indices.len()])),
        false => values[from].slice_step(axis as isize, start as isize.., step),
    })
}

fn permute(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let (x, mut order) = (graph.value(from), [0, 1, 2, 3]);
    rng.shuffle(&mut order);
    let source =
        |at: Vec<usize>| (0..4).map(|axis| at[order.iter().position(|&own| own == axis).unwrap()]).collect();
    let expected = moved(x, order.map(|axis| x.shape[axis]).into(), source);
    exact("permute", expected, move |values| values[from].permute(order.map(|axis| axis as isize)))
}

fn concat(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let (a, axis) = (graph.value(from), rng.usize(..4));
    let kind = |x: &Host| (x.dtype, x.quant.as_ref().map(|quant| quant.at(&[])));
    let other = graph.partner(rng, |b| {
        kind(b) == kind(a) && (0..4).all(|own| own == axis || a.shape[own] == b.shape[own])
    });
    let (b, mut shape) = (graph.value(other), a.shape.clone());
    shape[axis] += b.shape[axis];
    let [left, right] = [a, b].map(|x| x.values.chunks(x.shape[axis..].iter().product()));
    let values = left.zip(right).flat_map(|(left, right)| [left, right].concat()).collect();
    let expected = Some(Host { shape, values, ..a.clone() }).filter(|y| y.shape[axis] <= 48)?;
    exact("concat", expected, move |values| Tensor::concat([&values[from], &values[other]], axis as isize))
}

/// Another shape of four axes, from the prime factors of the size.
fn reshape(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let (x, mut shape) = (graph.value(from), [1; 4]);
    let mut rest = x.values.len();
    while let Some(factor) = (2..=rest).find(|&factor| rest.is_multiple_of(factor)) {
        shape[rng.usize(..4)] *= factor;
        rest /= factor;
    }
    let expected = Some(Host { shape: shape.into(), ..x.clone() }).filter(|y| y.shape[1] <= 48)?;
    exact("reshape", expected, move |values| values[from].reshape(shape))
}

/// Rounds `f32` to `f16`, or widens that.
fn half(graph: &Graph, from: usize, _: &mut Rng) -> Option<Node> {
    // GPUs may flush subnormal values.
    let is_normal = |&value: &f64| value == 0.0 || (1e-4..6e4).contains(&value.abs());
    let x = Some(graph.value(from)).filter(|x| x.is_float() && x.values.iter().all(is_normal))?;
    let dtype = if x.dtype == F32 { F16 } else { F32 };
    let rounded = x.values.iter().map(|&value| f16::from_f32(value as f32).to_f64()).collect();
    exact("cast", Host::new(dtype, &x.shape, rounded), move |values| values[from].cast(dtype))
}

/// Floats that are small whole numbers, so that a sum of their products is exact in any order.
fn small_integers(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Host {
    Host::new(dtype, shape, (0..shape.iter().product()).map(|_| rng.i8(-1..=1).into()).collect())
}

type Prepare = fn(&Tensor) -> Result<Tensor>;

/// Ones where a float node is positive and zeros elsewhere, and how to compute them.
fn positives(x: &Host) -> (Vec<f64>, Prepare) {
    (x.values.iter().map(|&value| f64::from(value > 0.0)).collect(), |x| x.greater(0.0)?.cast(x.dtype()))
}

/// By a matrix, or by one for each channel.
fn matmul(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = graph.value(from);
    let (depth, columns) = (x.shape[3], rng.usize(1..20));
    let shape = [if rng.bool() { x.shape[1] } else { 1 }, depth, columns];
    let (weights, (operand, prepare)) = match x.is_float() {
        true => (small_integers(rng, x.dtype, &shape), positives(x)),
        false => (Host::random(rng, I8, &shape), (x.centered(), (|x| Ok(x.clone())) as Prepare)),
    };
    let result = [&x.shape[..3], &[columns]].concat();
    let sum = |at: Vec<usize>| {
        let row = &operand[((at[0] * x.shape[1] + at[1]) * x.shape[2] + at[2]) * depth..];
        let column = &weights.values[at[1] % shape[0] * depth * columns + at[3]..];
        let sum: f64 = (0..depth).map(|index| row[index] * column[index * columns]).sum();
        f64::from(sum as f32 * scale(x))
    };
    let expected =
        Host::new(if x.is_float() { x.dtype } else { F32 }, &result, positions(&result).map(sum).collect());
    // Longer sums could pass 2,048, beyond which `f16` skips whole numbers.
    let expected = Some(expected).filter(|_| depth <= 2048)?;
    exact("matmul", expected, move |values| {
        prepare(&values[from])?.matmul(&weights.upload(values[0].device()))
    })
}

/// A node by its own transpose, on either side.
fn gram(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let (x, by_rows) = (graph.value(from), rng.bool());
    let (operand, prepare) =
        if x.is_float() { positives(x) } else { (x.centered(), (|x| Ok(x.clone())) as Prepare) };
    let ([size, depth], [stride, step]) = match by_rows {
        true => ([x.shape[2], x.shape[3]], [x.shape[3], 1]),
        false => ([x.shape[3], x.shape[2]], [1, x.shape[3]]),
    };
    let shape = Some([x.shape[0], x.shape[1], size, size]).filter(|_| size <= 48 && depth <= 2048)?;
    let sum = |at: Vec<usize>| {
        let matrix = &operand[(at[0] * x.shape[1] + at[1]) * size * depth..];
        let sum: f64 =
            (0..depth).map(|k| matrix[at[2] * stride + k * step] * matrix[at[3] * stride + k * step]).sum();
        f64::from(sum as f32 * (scale(x) * scale(x)))
    };
    let expected =
        Host::new(if x.is_float() { x.dtype } else { F32 }, &shape, positions(&shape).map(sum).collect());
    exact("gram", expected, move |values| {
        let x = prepare(&values[from])?;
        if by_rows { x.matmul(&x.transpose(2, 3)?) } else { x.transpose(2, 3)?.matmul(&x) }
    })
}

/// Two convolutions, joined along the channels.
fn branches(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| x.is_float())?;
    let ((operand, prepare), channels) = (positives(x), [4 * rng.usize(1..4), rng.usize(1..12)]);
    let weights = channels.map(|channels| small_integers(rng, x.dtype, &[channels, x.shape[1], 1, 1]));
    let total = channels[0] + channels[1];
    let geometry =
        Geometry { batch: x.shape[0], ..Geometry::same(&x.shape[2..], &[1; 2], [1, x.shape[1], total]) };
    let sums = geometry.sums(&operand, &[&weights[0].values[..], &weights[1].values].concat());
    let expected =
        Host::new(x.dtype, &geometry.output_shape(), sums.into_iter().map(|(sum, _)| sum).collect());
    exact("branches", expected, move |values| {
        let x = prepare(&values[from])?;
        let [a, b] = weights.each_ref().map(|weights| x.conv2d(&weights.upload(x.device()), &Conv2d::new()));
        Tensor::concat([&a?, &b?], 1)
    })
}

/// Squeeze-and-excitation, with each image's first pixel in place of its mean.
fn excite(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| x.quant.is_some())?;
    let (channels, hidden) = (x.shape[1], rng.usize(1..20));
    let mut layer = |input: &Host, outputs: usize| {
        let geometry =
            Geometry { batch: x.shape[0], ..Geometry::same(&[1; 2], &[1; 2], [1, input.shape[1], outputs]) };
        ConvCase::new(rng.u64(..), geometry, [input.dtype, I8, I8], false).on(input)
    };
    let first = layer(&moved(x, vec![x.shape[0], channels, 1, 1], |at| at), hidden);
    let second = layer(&first.result(), channels);
    let gates = second.result();
    let quant = byte_quant(rng, 64.0 * scale(x) * scale(&gates));
    let pairs = x.centered().into_iter().zip(broadcast(&gates.centered(), &gates.shape, &x.shape));
    let product = |(value, gate): (f64, f64)| (value as f32 * scale(x)) * (gate as f32 * scale(&gates));
    let steps = pairs.map(|pair| f64::from((product(pair) / quant.scales[0]).round_ties_even()));
    exact("excite", encoded(&quant, &x.shape, steps), move |values| {
        let pooled = values[from].slice(2, ..1)?.slice(3, ..1)?;
        values[from].mul(&second.apply_2d(&first.apply_2d(&pooled)?)?)?.quantize(quant.constants())
    })
}

fn float_conv(graph: &Graph, from: usize, rng: &mut Rng) -> Option<Node> {
    let x = Some(graph.value(from)).filter(|x| x.is_float())?;
    let (kernel, channels) = ([1, 3][rng.usize(..2)], rng.usize(1..25));
    let geometry = Geometry {
        batch: x.shape[0],
        ..Geometry::same(&x.shape[2..], &[kernel; 2], [1, x.shape[1], channels])
    };
    let (weights, (operand, prepare)) =
        (small_integers(rng, x.dtype, &[channels, x.shape[1], kernel, kernel]), positives(x));
    let sums = geometry.sums(&operand, &weights.values).into_iter().map(|(sum, _)| sum).collect();
    let expected = Host::new(x.dtype, &[x.shape[0], channels, x.shape[2], x.shape[3]], sums);
    exact("float conv", expected, move |values| {
        let options = Conv2d::new().padding(kernel / 2);
        prepare(&values[from])?.conv2d(&weights.upload(values[0].device()), &options)
    })
}

/// A reduction or a normalization.
fn leaf(graph: &Graph, from: usize, rng: &mut Rng) -> Node {
    let (x, kind) = (graph.value(from), rng.usize(..5));
    let first = rng.usize(..4);
    let reduced = Vec::from_iter((0..4).map(|axis| match kind {
        0 => axis == first,
        1 => axis >= first,
        _ => axis == first || rng.bool(),
    }));
    let axes = Vec::from_iter((0..4).filter(|&axis| reduced[axis as usize]));
    let (reals, rows) = (x.reals(), reduce::rows(&x.shape, &reduced));
    let row = |indices: &Vec<usize>| Vec::from_iter(indices.iter().map(|&index| reals[index]));
    let each_row = |dtype: DType, result: fn(&[f64]) -> f64| {
        let shape = Vec::from_iter((0..4).filter(|&axis| !reduced[axis]).map(|axis| x.shape[axis]));
        Host::new(dtype, &shape, rows.iter().map(|indices| result(&row(indices))).collect())
    };
    let each_element = |statistics: fn(&[f64]) -> [f64; 2], result: fn(f64) -> f64| {
        let mut values = reals.clone();
        for indices in &rows {
            let [center, spread] = statistics(&row(indices));
            indices.iter().for_each(|&index| values[index] = result((reals[index] - center) / spread));
        }
        Host::new(F32, &x.shape, values)
    };
    let (name, expected, apply): (_, _, Apply) = match kind {
        0 => (
            "softmax",
            each_element(|row| [reduce::log_sum_exp(row), 1.0], f64::exp),
            Box::new(move |values| values[from].softmax(first as isize)),
        ),
        1 => (
            "layer_norm",
            each_element(|row| [reduce::mean(row), (reduce::variance(row, 0.0) + 1.0).sqrt()], |value| value),
            Box::new(move |values| values[from].layer_norm(&Norm::new().last_axes(4 - first).epsilon(1.0))),
        ),
        2 => ("mean", each_row(F32, reduce::mean), Box::new(move |values| values[from].mean(&axes[..]))),
        3 => (
            "std_dev",
            each_row(F32, |row| reduce::variance(row, 0.0).sqrt()),
            Box::new(move |values| values[from].std_dev(&axes[..], 0.0)),
        ),
        _ => (
            "argmax",
            each_row(I32, |row| reduce::best(row, 1.0) as f64),
            Box::new(move |values| values[from].argmax(&axes[..])),
        ),
    };
    let largest = reals.iter().fold(1.0, |largest, real| real.abs().max(largest));
    Node { name, tolerance: if expected.dtype == I32 { 0.0 } else { 4e-6 * largest }, expected, apply }
}
