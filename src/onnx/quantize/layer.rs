//! The nodes whose weights can be quantized, and the rounding of those weights.

use super::draft::{Draft, floats};
use crate::{
    error::{Result, ensure},
    onnx::{
        attributes::Attributes,
        proto::{Node, Tensor},
    },
};

/// The weights along the summed axis that share a scale, at four bits.
pub(super) const BLOCK: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Convolution,
    /// A `MatMul`, or a `Gemm` that is a `MatMul` and an `Add`.
    Product,
    /// A `Gather` of the rows of a large table.
    Embedding,
}

pub(super) struct Layer<'a> {
    pub node: &'a Node,
    pub kind: Kind,
    pub weights: &'a Tensor,
    /// The axis of the weights along which the output channels lie.
    pub axis: usize,
    /// The bias, if it is a constant with a value for each position along that axis.
    pub bias: Option<&'a Tensor>,
}

impl<'a> Layer<'a> {
    pub fn find(draft: &'a Draft, node: &'a Node) -> Option<Self> {
        /// A smaller table is not worth the error.
        const LEAST_ROWS: i64 = 1000;
        let weights = draft.weights(node.input.get(usize::from(!node.is("Gather")))?)?;
        let mut attributes = Attributes::new(node, 0);
        let (kind, axis) = match (node.op_type.as_str(), &weights.dims[..]) {
            (name, _) if !node.is(name) || node.output.len() != 1 => return None,
            ("Conv", [_, _, _, ..]) => (Kind::Convolution, 0),
            ("ConvTranspose", [_, _, _, ..]) if attributes.int("group").unwrap_or(1) == 1 => {
                (Kind::Convolution, 1)
            }
            ("MatMul", [_, _]) => (Kind::Product, 1),
            ("Gemm", [_, _])
                if !attributes.flag("transA", false)
                    && ["alpha", "beta"].iter().all(|name| attributes.float(name).unwrap_or(1.0) == 1.0) =>
            {
                (Kind::Product, usize::from(!attributes.flag("transB", false)))
            }
            ("Gather", &[rows, _]) if rows >= LEAST_ROWS && !attributes.flag("axis", false) => {
                (Kind::Embedding, 0)
            }
            _ => return None,
        };
        let bias = node
            .input
            .get(2)
            .and_then(|name| draft.weights(name))
            .filter(|bias| bias.dims == [weights.dims[axis]]);
        Some(Self { node, kind, weights, axis, bias })
    }

    pub fn check_finite(&self) -> Result<()> {
        for tensor in [self.weights].into_iter().chain(self.bias) {
            ensure!(
                floats(tensor).iter().all(|value| value.is_finite()),
                "the weights {:?} hold a NaN or an infinity",
                tensor.name
            );
        }
        Ok(())
    }

    pub fn channels(&self) -> usize {
        self.weights.dims[self.axis] as usize
    }

    /// The weights as `i8`, and a scale for each of `groups`: 1, or the channels. With `input_scale`, each scale is
    /// large enough for the bias to fit an `i32`.
    pub fn bytes(&self, groups: usize, input_scale: Option<f32>) -> (Vec<i8>, Vec<f32>) {
        let (values, inner) =
            (floats(self.weights), self.weights.dims[self.axis + 1..].iter().product::<i64>() as usize);
        let mut scales = match self.bias.zip(input_scale) {
            Some((bias, scale)) => {
                floats(bias).iter().map(|bias| bias.abs() / scale / 2f32.powi(30)).collect()
            }
            None => vec![0f32; groups],
        };
        for (index, value) in values.iter().enumerate() {
            let scale = &mut scales[index / inner % groups];
            *scale = scale.max(value.abs() / 127.0);
        }
        scales.iter_mut().for_each(|scale| *scale = scale.max(1e-20));
        let round =
            |(index, value): (usize, &f32)| (value / scales[index / inner % groups]).round_ties_even() as i8;
        (values.iter().enumerate().map(round).collect(), scales)
    }

    /// The position among a product's weights of one term of one channel's sum.
    pub fn position(&self, term: usize, channel: usize) -> usize {
        if self.axis == 0 { channel * self.terms() + term } else { term * self.channels() + channel }
    }

    /// The length of a product's sums.
    pub fn terms(&self) -> usize {
        self.weights.dims[1 - self.axis] as usize
    }

    /// A product's weights as `MatMulNBits` holds them, and their scales. The largest magnitude in a block becomes -8,
    /// so that all 16 codes serve.
    pub fn nibbles(&self) -> (Vec<u8>, Vec<f32>) {
        let (values, mut codes, mut scales) = (floats(self.weights), Vec::new(), Vec::new());
        for channel in 0..self.channels() {
            for first in (0..self.terms()).step_by(BLOCK) {
                let block: [f32; BLOCK] = std::array::from_fn(|index| {
                    if first + index < self.terms() {
                        values[self.position(first + index, channel)]
                    } else {
                        0.0
                    }
                });
                let scale = block
                    .into_iter()
                    .fold(0f32, |most, value| if value.abs() > most.abs() { value } else { most })
                    / -8.0;
                let code =
                    |value: f32| ((value / scale).round_ties_even() as i8).clamp(-8, 7).wrapping_add(8) as u8;
                codes.extend(block.chunks(2).map(|pair| code(pair[0]) | code(pair[1]) << 4));
                scales.push(scale);
            }
        }
        (codes, scales)
    }
}
