//! Recurrent layers. One product applies the input weights to all steps, and each step is then a dispatch or two.

use super::{Call, Kernel, Operator, blocks::sequence_lengths, operator::op};
use crate::{
    DType, Linear, Padding, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
    op::{
        Op,
        recurrent::{Activation, Cell, Recurrent},
    },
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
pub(super) const MAX_STEPS: usize = 1 << 14;

/// Reads the activations of all directions. Each takes as many of the alphas and betas as it has parameters.
fn activations(attributes: &mut Attributes, defaults: &[&str]) -> Result<Vec<(Activation, f32, f32)>> {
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
    let build = |name: &String| {
        let mut alpha = |default: f32| alphas.next().unwrap_or(default);
        let mut beta = |default: f32| betas.next().unwrap_or(default);
        Ok(match name.to_lowercase().as_str() {
            "sigmoid" => (Activation::Sigmoid, 0.0, 0.0),
            "tanh" => (Activation::Tanh, 1.0, 1.0),
            "relu" => (Activation::ThresholdedRelu, 0.0, 0.0),
            "softsign" => (Activation::Softsign, 0.0, 0.0),
            "softplus" => (Activation::Softplus, 0.0, 0.0),
            "affine" => (Activation::Affine, alpha(1.0), beta(0.0)),
            "scaledtanh" => (Activation::Tanh, alpha(1.0), beta(1.0)),
            "hardsigmoid" => (Activation::HardSigmoid, alpha(0.2), beta(0.5)),
            "leakyrelu" => (Activation::LeakyRelu, alpha(0.01), 0.0),
            "thresholdedrelu" => (Activation::ThresholdedRelu, alpha(1.0), 0.0),
            "elu" => (Activation::Elu, alpha(1.0), 0.0),
            _ => bail!(Unsupported, "activation {name:?}"),
        })
    };
    names.iter().map(build).collect()
}

fn lstm(attributes: &mut Attributes) -> Result<Kernel> {
    let coupled = attributes.flag("input_forget", false);
    layer(attributes, Cell::Lstm { coupled })
}

fn layer(attributes: &mut Attributes, cell: Cell) -> Result<Kernel> {
    let directions: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let backwards = attributes.choice("direction", &directions)?;
    let defaults: &[&str] = match cell {
        Cell::Plain => &["Tanh"],
        Cell::Gru { .. } => &["Sigmoid", "Tanh"],
        Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
    };
    let activations = activations(attributes, &defaults.repeat(backwards.len()))?;
    let (stated, clip) = (attributes.size("hidden_size")?, attributes.float("clip").unwrap_or(f32::INFINITY));
    if clip.is_nan() || clip < 0.0 {
        bail!(Unsupported, "attribute clip = {clip}");
    }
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
        let (directions, rows) = (backwards.len(), cell.gates() * hidden);
        // An operand with an axis for the directions, which is zeros if it is optional and absent.
        let operand = |position: usize, shape: &[usize]| {
            let wanted = [&[directions], shape].concat();
            if position > 2 && call.optional(position).is_none() {
                return Tensor::zeros(call.device, DType::F32, wanted);
            }
            let all = call.input(position)?.tensor()?.dequantize()?;
            let all = if matches!(position, 5 | 6) { swapped(all)? } else { all };
            ensure!(
                all.shape() == wanted,
                "input {position} has shape {:?}, and must be {wanted:?}",
                all.shape()
            );
            Ok(all)
        };
        let (w, r, biases) =
            (operand(1, &[rows, width])?, operand(2, &[rows, hidden])?, operand(3, &[2 * rows])?);
        let (input_bias, recurrent_bias) =
            (biases.slice(1, ..rows as isize)?, biases.slice(1, rows as isize..)?);
        let padded = |x: Tensor, count: usize| x.pad([(0, 0), (0, count * hidden)], Padding::Constant(0.0));
        // The recurrent bias of a GRU's candidate may be multiplied by its reset gate, and so stays apart.
        let (recurrent_bias, vectors) = match cell {
            Cell::Gru { .. } => {
                let end = 2 * hidden as isize;
                (padded(recurrent_bias.slice(1, ..end)?, 1)?, padded(recurrent_bias.slice(1, end..)?, 2)?)
            }
            Cell::Plain | Cell::Lstm { .. } => (recurrent_bias, operand(7, &[3 * hidden])?),
        };
        let lengths = match call.optional(4) {
            Some(lengths) => sequence_lengths(call, lengths, steps, batch)?,
            None => Tensor::from_slice(call.device, &[steps as i32], [])?.broadcast_to([batch])?,
        };
        let (h, c) = (operand(5, &[batch, hidden])?, operand(6, &[batch, hidden])?);
        let units = directions * batch * hidden;
        let mut state = Tensor::concat([&h, &c, &c], 0)?.reshape([3, units])?;

        let sequence = if steps * units == 0 {
            Tensor::zeros(call.device, DType::F32, [steps, units])?
        } else {
            let bias = input_bias.add(&recurrent_bias)?.reshape([directions * rows])?;
            let inputs = x
                .reshape([steps * batch, width])?
                .linear(&w.reshape([directions * rows, width])?, &Linear::new().bias(&bias))?;
            let op = Recurrent {
                cell,
                backwards: backwards.to_vec(),
                activations: activations.clone(),
                clip,
                steps,
                batch,
                hidden,
            };
            let operands = [&inputs, &r.reshape([directions * rows, hidden])?, &vectors, &lengths, &state];
            let mut results = Tensor::apply_all(Op::Recurrent(op), &operands.map(Some))?;
            state = results.remove(1);
            results.remove(0)
        };
        let sequence = sequence.reshape([steps, directions, batch, hidden])?;
        let sequence = if batch_first { sequence.permute([2, 0, 1, 3]) } else { Ok(sequence) };
        // An empty sequence ends in zeros, as in ONNX Runtime.
        let is_filled = lengths.reshape([batch, 1])?.greater(0)?;
        let last =
            |plane: isize| swapped(is_filled.select(&state.slice(0, plane..=plane)?.reshape(h.shape())?, 0)?);
        [sequence, last(0), last(1)].into_iter().map(|y| call.input(0)?.like(y?)).collect()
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
