//! Conditions on values that the GPU computes. A run fails if one is violated, in place of giving a wrong answer.

use std::cell::RefCell;

use super::waiting::Waiting;
use crate::{
    DType, Tensor,
    error::{Result, bail},
    platform::time::block_on,
};

/// Collects the checks of one trace.
#[derive(Default)]
pub(super) struct Checks {
    /// An `i32` of shape `[1]` for each check, which is positive on a violation, and the message for it.
    pending: RefCell<Vec<(Tensor, String)>>,
}

impl Checks {
    /// Fails with `message` if any element of the `bool` tensor is true: at once for a constant, and otherwise when
    /// the program has run.
    pub fn forbid(&self, violations: &Tensor, message: &str) -> Result<()> {
        // The flag is an `i32`, since a `bool` result would make the first run compile the kernels for bytes too.
        let flags = violations.cast(DType::I32)?;
        let violated =
            if flags.shape().iter().all(|&size| size == 1) { flags } else { flags.max(..)? }.reshape([1])?;
        if violated.real_array().is_ok() {
            return block_on(verify(&violated, &[message.to_owned()], Waiting::Block));
        }
        self.pending.borrow_mut().push((violated, message.to_owned()));
        Ok(())
    }

    /// Runs `body`, and starts the messages of the checks that it adds with `place`.
    pub fn at<T>(&self, place: &str, body: impl FnOnce() -> T) -> T {
        let earlier = self.pending.borrow().len();
        let outcome = body();
        for (_, message) in &mut self.pending.borrow_mut()[earlier..] {
            *message = format!("{place}: {message}");
        }
        outcome
    }

    /// The flags as one tensor, unless there are none, and their messages.
    pub fn finish(self) -> Result<(Option<Tensor>, Vec<String>)> {
        let (flags, messages): (Vec<Tensor>, Vec<String>) = self.pending.into_inner().into_iter().unzip();
        Ok((
            if flags.len() > 1 { Some(Tensor::concat(&flags, 0)?) } else { flags.first().cloned() },
            messages,
        ))
    }
}

/// Waits for the flags, and fails with the message of the first that is set.
pub(super) async fn verify(flags: &Tensor, messages: &[String], waiting: Waiting) -> Result<()> {
    match waiting.read::<i32>(flags).await?.into_iter().zip(messages).find(|(violated, _)| *violated > 0) {
        Some((_, message)) => bail!(Limit, "{message}"),
        None => Ok(()),
    }
}
