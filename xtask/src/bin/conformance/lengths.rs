//! Makes a text model of the zoo run its case on a padded program.

use anyhow::{Result, ensure};
use tensor8::{Padding, Tensor, internals, onnx::Model};

/// Whether a case is a decoder's step or an encoder's batch. Recurrent layers are never padded.
pub fn has_a_length(case: &str) -> bool {
    (case.ends_with("_step") || case.ends_with("_padded")) && !case.starts_with("lstm")
}

/// Runs the model at so many greater lengths that it pads the case's own.
pub fn vary(model: &Model, inputs: &[(&str, &Tensor)]) -> Result<()> {
    let is_decoder = inputs.iter().any(|(name, _)| name.starts_with("past"));
    let longer = |(name, x): &(&str, &Tensor), more: usize| {
        let mut amounts = vec![(0, 0); x.shape().len()];
        if name.starts_with("past") && !name.contains("encoder") {
            amounts[2].1 = more;
        } else if !is_decoder || *name == "attention_mask" {
            amounts[1].1 = more;
        }
        x.pad(amounts, Padding::Edge)
    };
    for more in 1..=6 {
        let tensors = inputs.iter().map(|input| longer(input, more)).collect::<Result<Vec<_>, _>>()?;
        model.run(inputs.iter().map(|(name, _)| name).zip(&tensors))?;
    }
    ensure!(internals::onnx_is_padded(model, inputs)?, "the length is traced");
    Ok(())
}
