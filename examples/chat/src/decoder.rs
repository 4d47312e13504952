//! The network: a decoder of the Llama family.

use anyhow::{Result, ensure};
use tensor8::{Attention, DType, Device, Norm, Projection, Rotary, State, Tensor, Weights};

use crate::checkpoint::{Checkpoint, Config};

pub struct Decoder {
    pub device: Device,
    config: Config,
    /// Of one head.
    features: usize,
    /// The most tokens in a conversation.
    context: usize,
    attention: Attention,
    embeddings: Weights,
    layers: Vec<Layer>,
    head: Linear,
}

struct Layer {
    /// The queries, keys and values in one product.
    qkv: Linear,
    /// The values, if they are of another type. Their product then runs beside that one, and no copy joins the two.
    values: Option<Linear>,
    /// Qwen3 normalizes each head of the queries and of the keys.
    head_norms: Option<[Norm; 2]>,
    attention_output: Linear,
    gate_and_up: Linear,
    down: Linear,
}

/// A product, with the steps that share its dispatch.
struct Linear {
    weights: Weights,
    options: Projection,
}

impl Linear {
    /// Stacks the matrices of these names, and their biases if the file has any.
    fn load(device: &Device, file: &Checkpoint, names: &[String], mut options: Projection) -> Result<Self> {
        let matrices = names
            .iter()
            .map(|name| file.matrix(device, &format!("{name}.weight")))
            .collect::<Result<Vec<_>>>()?;
        let biases = Vec::from_iter(
            names.iter().map(|name| Some(format!("{name}.bias")).filter(|name| file.has(name))),
        );
        if biases.iter().any(Option::is_some) {
            let bias = |(name, matrix): (&Option<String>, &Weights)| match name {
                Some(name) => file.vector(device, name),
                None => Ok(Tensor::zeros(device, DType::F32, [matrix.shape()[0]])?),
            };
            options = options.bias(&Tensor::concat(
                &biases.iter().zip(&matrices).map(bias).collect::<Result<Vec<_>>>()?,
                0,
            )?);
        }
        Ok(Self { weights: Weights::concat(&matrices)?, options })
    }

    fn apply(&self, x: &Tensor) -> tensor8::Result<Tensor> {
        x.project(&self.weights, &self.options)
    }

    fn add_to(&self, residual: &Tensor, x: &Tensor) -> tensor8::Result<Tensor> {
        x.project(&self.weights, &self.options.clone().residual(residual))
    }
}

impl Layer {
    fn load(device: &Device, file: &Checkpoint, index: usize, epsilon: f32) -> Result<Self> {
        let norm_weight = |name: &str| file.vector(device, &format!("blk.{index}.{name}_norm.weight"));
        let normed = |name: &str| anyhow::Ok(Projection::new().rms_norm(&norm_weight(name)?, epsilon));
        let head_norm = |name: &str| anyhow::Ok(Norm::new().epsilon(epsilon).weight(&norm_weight(name)?));
        let linear = |names: &[&str], options: Projection| {
            Linear::load(
                device,
                file,
                &Vec::from_iter(names.iter().map(|name| format!("blk.{index}.{name}"))),
                options,
            )
        };
        let type_of = |name: &str| file.type_of(&format!("blk.{index}.{name}.weight"));
        let stacked = if type_of("attn_v") == type_of("attn_k") { 3 } else { 2 };
        Ok(Self {
            qkv: linear(&["attn_q", "attn_k", "attn_v"][..stacked], normed("attn")?)?,
            values: (stacked == 2).then(|| linear(&["attn_v"], normed("attn")?)).transpose()?,
            head_norms: match file.has(&format!("blk.{index}.attn_q_norm.weight")) {
                true => Some([head_norm("attn_q")?, head_norm("attn_k")?]),
                false => None,
            },
            attention_output: linear(&["attn_output"], Projection::new())?,
            gate_and_up: linear(&["ffn_gate", "ffn_up"], normed("ffn")?.swiglu())?,
            down: linear(&["ffn_down"], Projection::new())?,
        })
    }
}

impl Decoder {
    pub fn load(device: &Device, file: &Checkpoint, config: Config, context: usize) -> Result<Self> {
        let layers = (0..config.layers)
            .map(|index| Layer::load(device, file, index, config.epsilon))
            .collect::<Result<Vec<_>>>()?;
        let embeddings = file.matrix(device, "token_embd.weight")?;
        let normed = Projection::new().rms_norm(&file.vector(device, "output_norm.weight")?, config.epsilon);
        let head = match file.has("output.weight") {
            true => Linear::load(device, file, &["output".to_owned()], normed)?,
            false => Linear { weights: embeddings.clone(), options: normed },
        };

        let (outputs, heads) = (
            [&layers[0].qkv]
                .into_iter()
                .chain(&layers[0].values)
                .map(|part| part.weights.shape()[0])
                .sum::<usize>(),
            config.key_heads.saturating_mul(2).saturating_add(config.heads),
        );
        ensure!(
            outputs.is_multiple_of(heads),
            "the {outputs} outputs of Q, K and V do not divide into {heads} heads"
        );
        let features = outputs / heads;
        let rotary =
            Rotary::new(device, &frequencies(device, file, &config, features)?, context, config.pairing)?;
        // The matrices that were stacked have left their buffers idle.
        device.trim()?;
        let attention = Attention::new().causal().rotary(&rotary);
        Ok(Self { device: device.clone(), config, features, context, attention, embeddings, layers, head })
    }

    pub fn vocabulary(&self) -> usize {
        self.embeddings.shape()[0]
    }

    /// The cache of one conversation.
    pub fn new_state(&self) -> tensor8::Result<State> {
        State::new(&self.device, [self.layers.len(), self.context, self.config.key_heads, self.features])
    }

    /// Adds a vector of tokens to `state`, and gives the logits of the token that follows them.
    pub fn forward(&self, tokens: &Tensor, state: &State) -> tensor8::Result<Tensor> {
        let (count, heads, key_heads) = (tokens.shape()[0], self.config.heads, self.config.key_heads);
        let (keys_start, values_start) = (heads as isize, (heads + key_heads) as isize);
        let mut x = self.embeddings.gather(tokens)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let by_heads = |part: &Linear| {
                part.apply(&x)?.reshape([count, part.weights.shape()[0] / self.features, self.features])
            };
            let qkv = by_heads(&layer.qkv)?;
            let v = layer.values.as_ref().map_or_else(|| qkv.slice(1, values_start..), by_heads)?;
            let (mut q, mut k) = (qkv.slice(1, ..keys_start)?, qkv.slice(1, keys_start..values_start)?);
            if let Some([q_norm, k_norm]) = &layer.head_norms {
                (q, k) = (q.rms_norm(q_norm)?, k.rms_norm(k_norm)?);
            }
            let attended = state.attend(index, [&q, &k, &v], &self.attention)?;
            x = layer.attention_output.add_to(&x, &attended.reshape([count, heads * self.features])?)?;
            x = layer.down.add_to(&x, &layer.gate_and_up.apply(&x)?)?;
        }
        state.advance(count)?;
        self.head.apply(&x.slice(0, -1..)?)
    }
}

/// The radians by which each pair of a head's features turns from one position to the next.
fn frequencies(device: &Device, file: &Checkpoint, config: &Config, features: usize) -> Result<Vec<f64>> {
    let pairs = config.rotary_features.unwrap_or(features).min(features) / 2;
    // Llama 3 slows some pairs down.
    let divisors = match file.has("rope_freqs.weight") {
        true => file.vector(device, "rope_freqs.weight")?.to_vec()?,
        false => vec![1f32; pairs],
    };
    ensure!(divisors.len() == pairs, "rope_freqs.weight has {} values for {pairs} pairs", divisors.len());
    let frequency = |(pair, &divisor): (usize, &f32)| {
        config.rotary_base.powf(-(pair as f64) / pairs as f64) / f64::from(divisor) / config.rotary_stretch
    };
    Ok(divisors.iter().enumerate().map(frequency).collect())
}
