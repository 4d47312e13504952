//! Choosing a token from logits.

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{Draw, Op},
};

/// The options of [`Tensor::sample`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Sampling {
    draw: Draw,
    top_k: Option<usize>,
}

impl Sampling {
    /// A draw from the softmax of all logits, with seed 0.
    pub fn new() -> Self {
        Self { draw: Draw { temperature: 1.0, top_p: 1.0, seed: 0 }, top_k: None }
    }

    /// Divides the logits by this. 0 is greedy: it always takes the first of the highest logits.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { draw: Draw { temperature, ..self.draw }, ..self }
    }

    /// Draws only among the `k` highest logits.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: Some(k), ..self }
    }

    /// Then draws only among the likeliest tokens whose probabilities, after the temperature, add up to at least `p`.
    pub fn top_p(self, p: f32) -> Self {
        Self { draw: Draw { top_p: p, ..self.draw }, ..self }
    }

    /// Chooses the sequence of random numbers.
    pub fn seed(self, seed: u64) -> Self {
        Self { draw: Draw { seed, ..self.draw }, ..self }
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new()
    }
}

impl Tensor {
    /// Draws one token for each row of logits `[.., vocabulary]`, on the device. The result is `i32` of `[..]`.
    ///
    /// The random number is a hash of the seed, the row and `counter`, which is one `i32`. So each draw needs another
    /// counter, such as [`State::position`](crate::State::position). A logit of -infinity is never drawn while
    /// another is finite.
    ///
    /// ```
    /// # use tensor8::{Device, Sampling, Tensor};
    /// # let device = Device::new()?;
    /// let logits = Tensor::from_slice(&device, &[0.0f32, 5.0, 1.0], [3])?;
    /// let counter = Tensor::from_slice(&device, &[0], [])?;
    /// assert_eq!(logits.sample(&Sampling::new().top_p(0.9).seed(7), &counter)?.to_vec::<i32>()?, [1]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the vocabulary is empty, if the temperature is negative, if `top_k` is 0, if `top_p` is not above 0 and at
    /// most 1, or if the counter is not one `i32`.
    pub fn sample(&self, sampling: &Sampling, counter: &Self) -> Result<Self> {
        during("sample", || {
            let Sampling { draw: draw @ Draw { temperature, top_p, .. }, top_k } = *sampling;
            let Some((&vocabulary @ 1.., leading)) = self.shape().split_last() else {
                bail!(InvalidArgument, "logits of shape {:?} have no token to draw", self.shape());
            };
            ensure!(
                temperature.is_finite() && temperature >= 0.0,
                "temperature {temperature} is negative or not finite"
            );
            ensure!(top_p > 0.0 && top_p <= 1.0, "top_p is {top_p}, and must be above 0 and at most 1");
            ensure!(top_k != Some(0), "top_k is 0, and must be at least 1");
            let is_counter = counter.dtype() == DType::I32 && counter.array.shape.elements() == 1;
            ensure!(is_counter, "the counter must be one i32, not {counter:?}");
            if temperature == 0.0 || top_k == Some(1) {
                return self.argmax(-1);
            }
            let logits = self.cast(DType::F32)?.reshape([leading.iter().product(), vocabulary])?;
            let (logits, labels) =
                match top_k.filter(|&k| k < vocabulary).or((top_p < 1.0).then_some(vocabulary)) {
                    Some(k) => logits.topk(k, -1).map(|(logits, labels)| (logits, Some(labels)))?,
                    None => (logits, None),
                };
            let operands = [Some(&logits), Some(self.operand("the counter", counter)?), labels.as_ref()];
            Self::apply(Op::Sample(draw), &operands)?.reshape(leading)
        })
    }
}
