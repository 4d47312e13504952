//! Recurrent layers. One product applies the input weights to all steps, and the steps are unrolled in the trace.

use super::{
    Call, Kernel, Operator,
    activation::{softplus, softsign},
    blocks::sequence_lengths,
    operator::op,
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("RNN", |attributes| layer(attributes, Cell::Plain)).outputs(2),
    op("GRU", |attributes| {
        let resets_last = attributes.flag("linear_before_reset", false);
        layer(attributes, Cell::Gru { resets_last })
    })
    .outputs(2),
    op("LSTM", lstm).outputs(3),
    op("DynamicQuantizeLSTM", quantized_lstm).outputs(3).microsoft().note("in floats"),
];

/// Every step adds its dispatches to the program.
const MAX_STEPS: usize = 1 << 14;

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    /// Whether the reset gate applies after the product with the state.
    Gru {
        resets_last: bool,
    },
    /// Whether the forget gate is one minus the input gate.
    Lstm {
        coupled: bool,
    },
}

type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// Reads the activations of all directions. Each takes as many of the alphas and betas as it has parameters.
fn activations(attributes: &mut Attributes, defaults: &[&str]) -> Result<Vec<Activation>> {
    let mut names =
        attributes.texts("activations").unwrap_or(defaults.iter().map(|&name| name.to_owned()).collect());
    // The default of an RNN's list has two entries whatever the direction, and exporters copy it.
    if defaults.len() == 1 && names.len() == 2 {
        names.pop();
    }
    if names.len() != defaults.len() {
        bail!(Unsupported, "attribute activations = {names:?}");
    }
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| attributes.floats(name).unwrap_or_default().into_iter());
    let build = |name: &String| -> Result<Activation> {
        let mut alpha = |default: f32| alphas.next().unwrap_or(default);
        let mut beta = |default: f32| betas.next().unwrap_or(default);
        fn with(a: f32, b: f32, function: fn(&Tensor, f32, f32) -> Result<Tensor>) -> Activation {
            Box::new(move |x| function(x, a, b))
        }
        Ok(match name.to_lowercase().as_str() {
            "sigmoid" => Box::new(Tensor::sigmoid),
            "tanh" => Box::new(Tensor::tanh),
            "relu" => Box::new(Tensor::relu),
            "softsign" => Box::new(softsign),
            "softplus" => Box::new(softplus),
            "affine" => with(alpha(1.0), beta(0.0), |x, a, b| x.mul(a)?.add(b)),
            "scaledtanh" => with(alpha(1.0), beta(1.0), |x, a, b| x.mul(b)?.tanh()?.mul(a)),
            "hardsigmoid" => with(alpha(0.2), beta(0.5), Tensor::hard_sigmoid),
            "leakyrelu" => with(alpha(0.01), 0.0, |x, a, _| x.leaky_relu(a)),
            "thresholdedrelu" => with(alpha(1.0), 0.0, |x, a, _| x.greater(a)?.select(x, 0)),
            "elu" => with(alpha(1.0), 0.0, |x, a, _| x.less(0)?.select(&x.expm1()?.mul(a)?, x)),
            _ => bail!(Unsupported, "activation {name:?}"),
        })
    };
    names.iter().map(build).collect()
}

/// One direction of a layer, in `f32`.
struct Direction<'a> {
    cell: Cell,
    activations: &'a [Activation],
    clip: Option<f32>,
    /// The recurrent weights as `[hidden, gates * hidden]`, split where a GRU needs two products.
    weights: Vec<Tensor>,
    /// A GRU's recurrent bias of the candidate, or an LSTM's three peepholes.
    vectors: Vec<Tensor>,
}

impl Direction<'_> {
    fn activate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        self.activations[which](&self.clip.map_or(Ok(x.clone()), |limit| x.clamp(-limit, limit))?)
    }

    /// The next state. `inputs` holds the step's product with the input weights, with the biases, for each of
    /// `self.weights`. The state is the hidden one, and for an LSTM the cell's too.
    fn step(&self, inputs: &[Tensor], state: &[Tensor]) -> Result<Vec<Tensor>> {
        let (h, hidden) = (&state[0], state[0].shape()[1] as isize);
        let sums = h.matmul(&self.weights[0])?.add(&inputs[0])?;
        let gate = |index: isize| sums.slice(1, index * hidden..(index + 1) * hidden);
        match self.cell {
            Cell::Plain => Ok(vec![self.activate(0, &sums)?]),
            Cell::Gru { resets_last } => {
                let (update, reset) = (self.activate(0, &gate(0)?)?, self.activate(0, &gate(1)?)?);
                let recurrent = match resets_last {
                    true => h.matmul(&self.weights[1])?.add(&self.vectors[0])?.mul(&reset),
                    false => h.mul(&reset)?.matmul(&self.weights[1])?.add(&self.vectors[0]),
                }?;
                let candidate = self.activate(1, &recurrent.add(&inputs[1])?)?;
                Ok(vec![update.neg()?.add(1)?.mul(&candidate)?.add(&update.mul(h)?)?])
            }
            Cell::Lstm { coupled } => {
                // The gates are in the order input, output, forget, candidate.
                let opened = |index: usize, cell: &Tensor| {
                    let sum = gate(index as isize)?;
                    self.activate(
                        0,
                        &self
                            .vectors
                            .get(index)
                            .map_or(Ok(sum.clone()), |peephole| cell.mul(peephole)?.add(&sum))?,
                    )
                };
                let input = opened(0, &state[1])?;
                let forget = if coupled { input.neg()?.add(1) } else { opened(2, &state[1]) }?;
                let cell = forget.mul(&state[1])?.add(&input.mul(&self.activate(1, &gate(3)?)?)?)?;
                Ok(vec![opened(1, &cell)?.mul(&self.activations[2](&cell)?)?, cell])
            }
        }
    }
}

fn lstm(attributes: &mut Attributes) -> Result<Kernel> {
    let coupled = attributes.flag("input_forget", false);
    layer(attributes, Cell::Lstm { coupled })
}

fn layer(attributes: &mut Attributes, cell: Cell) -> Result<Kernel> {
    let directions: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let backwards = attributes.choice("direction", &directions)?;
    let (gates, defaults): (usize, &[&str]) = match cell {
        Cell::Plain => (1, &["Tanh"]),
        Cell::Gru { .. } => (3, &["Sigmoid", "Tanh"]),
        Cell::Lstm { .. } => (4, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let activations = activations(attributes, &defaults.repeat(backwards.len()))?;
    let (stated, clip) = (attributes.size("hidden_size")?, attributes.float("clip"));
    let batch_first = attributes.flag("layout", false);

    Ok(Box::new(move |call| {
        let swapped = |x: Tensor| if batch_first { x.transpose(0, 1) } else { Ok(x) };
        let x = swapped(call.input(0)?.tensor()?.dequantize()?)?;
        let (&[steps, batch, width], &[_, _, hidden]) = (x.shape(), call.input(2)?.shape()) else {
            bail!(
                InvalidArgument,
                "input {:?} and recurrent weights {:?} must have three axes",
                x.shape(),
                call.input(2)?.shape()
            );
        };
        ensure!(
            stated.is_none_or(|size| size == hidden),
            "hidden_size {stated:?} is not the weights' {hidden}"
        );
        if steps > MAX_STEPS {
            bail!(Limit, "{steps} steps exceed the limit of {MAX_STEPS}");
        }
        let lengths = call
            .optional(4)
            .map(|lengths| sequence_lengths(call, lengths, steps, batch)?.reshape([batch, 1]))
            .transpose()?;
        let zeros = |shape: &[usize]| Tensor::from_slice(call.device, &[0f32], [])?.broadcast_to(shape);

        let mut results = vec![Vec::new(); if gates == 4 { 3 } else { 2 }];
        for (index, &is_backward) in backwards.iter().enumerate() {
            // This direction's part of an operand, which is zeros if it is optional and absent.
            let part = |position: usize, shape: &[usize]| {
                if position > 2 && call.optional(position).is_none() {
                    return zeros(shape);
                }
                let all = call.input(position)?.tensor()?.dequantize()?;
                let (all, wanted) = (
                    if matches!(position, 5 | 6) { swapped(all)? } else { all },
                    [&[backwards.len()], shape].concat(),
                );
                ensure!(
                    all.shape() == wanted,
                    "input {position} has shape {:?}, and must be {wanted:?}",
                    all.shape()
                );
                all.slice(0, index as isize..=index as isize)?.reshape(shape)
            };
            let (rows, size) = (gates * hidden, hidden as isize);
            let (w, r, bias) = (part(1, &[rows, width])?, part(2, &[rows, hidden])?, part(3, &[2 * rows])?);
            let (input_bias, recurrent_bias) =
                (bias.slice(0, ..rows as isize)?, bias.slice(0, rows as isize..)?);
            let flat = x.reshape([steps * batch, width])?;
            let (mut inputs, mut weights) = (Vec::new(), Vec::new());
            let first = if gates == 3 { 2 * size } else { rows as isize };
            for range in std::iter::once(0..first).chain((gates == 3).then_some(first..3 * size)) {
                let of = |x: &Tensor| x.slice(0, range.clone());
                let bias = if range.start == 0 {
                    of(&input_bias)?.add(&of(&recurrent_bias)?)
                } else {
                    of(&input_bias)
                }?;
                inputs.push(flat.matmul(&of(&w)?.transpose(0, 1)?)?.add(&bias)?);
                weights.push(of(&r)?.transpose(0, 1)?);
            }
            let vectors = match cell {
                Cell::Gru { .. } => vec![recurrent_bias.slice(0, first..)?],
                Cell::Lstm { .. } if call.optional(7).is_some() => {
                    let all = part(7, &[3 * hidden])?;
                    (0..3).map(|gate| all.slice(0, gate * size..(gate + 1) * size)).collect::<Result<_>>()?
                }
                _ => Vec::new(),
            };
            let activations = &activations[index * defaults.len()..][..defaults.len()];
            let direction = Direction { cell, activations, clip, weights, vectors };

            let mut state = (1..results.len())
                .map(|which| part(4 + which, &[batch, hidden]))
                .collect::<Result<Vec<_>>>()?;
            let mut outputs = Vec::new();
            for time in (0..steps).map(|step| if is_backward { steps - 1 - step } else { step }) {
                let own = |all: &Tensor| all.slice(0, (time * batch) as isize..((time + 1) * batch) as isize);
                let next = direction.step(&inputs.iter().map(own).collect::<Result<Vec<_>>>()?, &state)?;
                // Beyond its length a sequence keeps its state, and gives zeros.
                let Some(is_live) =
                    lengths.as_ref().map(|lengths| lengths.greater(time as i32)).transpose()?
                else {
                    outputs.push(next[0].clone());
                    state = next;
                    continue;
                };
                outputs.push(is_live.select(&next[0], 0)?);
                state = next
                    .iter()
                    .zip(&state)
                    .map(|(new, old)| is_live.select(new, old))
                    .collect::<Result<_>>()?;
            }
            if is_backward {
                outputs.reverse();
            }
            let sequence = if steps == 0 { zeros(&[0]) } else { Tensor::concat(&outputs, 0) }?;
            results[0].push(sequence.reshape([steps, 1, batch, hidden])?);
            for (parts, last) in results[1..].iter_mut().zip(state) {
                // An empty sequence ends in zeros, as in ONNX Runtime.
                let last = lengths
                    .as_ref()
                    .map_or(Ok(last.clone()), |lengths| lengths.greater(0)?.select(&last, 0))?;
                parts.push(last.reshape([1, batch, hidden])?);
            }
        }
        let sequence = Tensor::concat(&results[0], 1)?;
        let sequence = if batch_first { sequence.permute([2, 0, 1, 3]) } else { Ok(sequence) };
        let states = results[1..].iter().map(|parts| swapped(Tensor::concat(parts, 0)?));
        [sequence].into_iter().chain(states).map(|y| call.input(0)?.like(y?)).collect()
    }))
}

/// The weights are transposed, and have a scale and a zero point for each direction or each of its columns. They are
/// dequantized, and the activations stay floats.
fn quantized_lstm(attributes: &mut Attributes) -> Result<Kernel> {
    let kernel = lstm(attributes)?;
    Ok(Box::new(move |call: &Call<'_>| {
        let weights = |position: usize, parameters: usize| {
            let spread = |position: usize| match *call.input(position)?.shape() {
                [directions] => call.input(position)?.reshape(&[directions, 1, 1])?.tensor(),
                [directions, columns] => call.input(position)?.reshape(&[directions, 1, columns])?.tensor(),
                ref shape => bail!(
                    InvalidArgument,
                    "input {position} has shape {shape:?}, and must have one or two axes"
                ),
            };
            let centered = call.input(position)?.tensor()?.cast(DType::I32)?.sub(&spread(parameters + 1)?)?;
            call.input(0)?.like(centered.mul(&spread(parameters)?)?.transpose(1, 2)?)
        };
        let floats: [Value; 2] = [weights(1, 8)?, weights(2, 10)?];
        let operand = |position: usize| {
            if matches!(position, 1 | 2) { Some(&floats[position - 1]) } else { call.optional(position) }
        };
        kernel(&call.on((0..8).map(operand)))
    }))
}
