//! Generates tokens: one conversation's cache, and the programs that update it.

use std::collections::{HashMap, hash_map::Entry};

use anyhow::{Result, ensure};
use tensor8::{Program, Sampling, State, Tensor};

use crate::decoder::Decoder;

/// A prompt is read in pieces of at most this many tokens.
const LARGEST_PIECE: usize = 512;

pub struct Session<'a> {
    decoder: &'a Decoder,
    sampling: Sampling,
    with_logprobs: bool,
    state: State,
    /// The tokens that `state` holds.
    history: Vec<i32>,
    /// For each number of tokens, the program that reads them. It gives the next token, and then any log-probability.
    programs: HashMap<usize, Program<Vec<Tensor>>>,
}

/// Why a reply ended.
#[derive(PartialEq)]
pub enum End {
    Stopped,
    MostTokens,
    FullContext,
}

impl<'a> Session<'a> {
    pub fn new(decoder: &'a Decoder, sampling: Sampling, with_logprobs: bool) -> Result<Self> {
        Ok(Self {
            decoder,
            sampling,
            with_logprobs,
            state: decoder.new_state()?,
            history: Vec::new(),
            programs: HashMap::new(),
        })
    }

    pub fn capacity(&self) -> usize {
        self.state.capacity()
    }

    /// Continues `prompt`, and hands each new token and its log-probability to `take` until that returns false.
    /// What the prompt shares with the last one is not read again.
    pub fn generate(
        &mut self,
        prompt: &[i32],
        most: usize,
        mut take: impl FnMut(i32, Option<f32>) -> Result<bool>,
    ) -> Result<End> {
        if most == 0 {
            return Ok(End::MostTokens);
        }
        let mut outputs = self.read_prompt(prompt)?;
        for count in 1..=most {
            let (token, logprob) =
                (outputs[0].read::<i32>()?, outputs.get(1).map(Tensor::read::<f32>).transpose()?);
            // The next step is queued before this token reaches the host, so the GPU never waits for it.
            let goes_on = count < most && self.state.len() < self.capacity();
            if goes_on {
                outputs = self.step(&outputs[0])?;
            }
            let token = token.wait()?[0];
            self.history.extend(goes_on.then_some(token));
            if !take(token, logprob.map(|logprob| logprob.wait()).transpose()?.map(|values| values[0]))? {
                return Ok(End::Stopped);
            }
            if count < most && !goes_on {
                return Ok(End::FullContext);
            }
        }
        Ok(End::MostTokens)
    }

    fn read_prompt(&mut self, prompt: &[i32]) -> Result<Vec<Tensor>> {
        let (vocabulary, capacity) = (self.decoder.vocabulary(), self.capacity());
        ensure!(!prompt.is_empty(), "the prompt has no token");
        ensure!(
            prompt.len() <= capacity,
            "the prompt has {} tokens, and the context holds {capacity}",
            prompt.len()
        );
        for &token in prompt {
            ensure!(
                (0..vocabulary as i32).contains(&token),
                "token {token} is not in the vocabulary of {vocabulary}"
            );
        }
        // The last token is always read, since its logits are needed.
        let shared =
            self.history.iter().zip(&prompt[..prompt.len() - 1]).take_while(|(old, new)| old == new).count();
        self.history.truncate(shared);
        self.state.truncate(shared)?;
        loop {
            // Pieces are powers of two, so that a few programs serve prompts of every length.
            let rest = &prompt[self.history.len()..];
            let piece = &rest[..LARGEST_PIECE.min(1 << rest.len().ilog2())];
            let outputs = self.step(&Tensor::from_slice(&self.decoder.device, piece, [piece.len()])?)?;
            self.history.extend(piece);
            if piece.len() == rest.len() {
                return Ok(outputs);
            }
        }
    }

    fn step(&mut self, tokens: &Tensor) -> Result<Vec<Tensor>> {
        let function = |[tokens]: [Tensor; 1]| {
            let logits = self.decoder.forward(&tokens, &self.state)?;
            let mut outputs = vec![logits.sample(&self.sampling, &self.state.position()?)?];
            if self.with_logprobs {
                outputs.push(logits.log_softmax(-1)?.gather(1, &outputs[0])?);
            }
            Ok(outputs)
        };
        let program = match self.programs.entry(tokens.shape()[0]) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Program::trace([tokens.spec()], function)?),
        };
        Ok(program.run([tokens])?)
    }
}
