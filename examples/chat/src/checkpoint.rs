//! Reads a model's sizes and weights from a GGUF file, or from SmolLM2's checkpoint.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::ProgressBar;
use serde_json::Value as Json;
use tensor8::{
    DType, Device, Pairing, Safetensors, Tensor, WeightFormat, Weights,
    gguf::{Gguf, Value},
};

use crate::download;

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// GGUF's names for tensors, which the rest of this program uses, and Hugging Face's.
const RENAMED: [(&str, &str); 12] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("blk", "model.layers"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

pub struct Config {
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    /// The most tokens that the model was trained on.
    pub context: usize,
    pub epsilon: f32,
    pub rotary_base: f64,
    /// The features of a head that are turned, if not all.
    pub rotary_features: Option<usize>,
    /// What every position is divided by.
    pub rotary_stretch: f64,
    pub pairing: Pairing,
}

pub enum Checkpoint {
    Gguf(Gguf),
    SmolLm2(Safetensors),
}

/// The path of one of SmolLM2's JSON files, which is downloaded once.
pub fn smollm2_file(name: &str) -> Result<PathBuf> {
    let is_json = |path: &std::path::Path| {
        std::fs::read(path).is_ok_and(|text| serde_json::from_slice::<Json>(&text).is_ok())
    };
    download::cached(REPOSITORY, name, &ProgressBar::no_length(), is_json)
}

pub fn smollm2_json(name: &str) -> Result<Json> {
    Ok(serde_json::from_slice(&std::fs::read(smollm2_file(name)?)?)?)
}

impl Checkpoint {
    pub fn smollm2() -> Result<Self> {
        let is_whole = |path: &std::path::Path| Safetensors::open_lazy(path).is_ok();
        let path = download::cached(REPOSITORY, "model.safetensors", &ProgressBar::no_length(), is_whole)?;
        Ok(Self::SmolLm2(Safetensors::open_lazy(path)?))
    }

    pub fn config(&self) -> Result<Config> {
        match self {
            Self::Gguf(file) => gguf_config(file),
            Self::SmolLm2(_) => smollm2_config(),
        }
    }

    /// The name of a tensor's type, if the file has that tensor.
    pub fn type_of(&self, name: &str) -> Option<String> {
        let stored = match self {
            Self::Gguf(file) => file.stored(name),
            Self::SmolLm2(file) => file.stored(&renamed(name)),
        };
        Some(stored?.type_name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.type_of(name).is_some()
    }

    /// A norm's weight or a bias, as `f32`.
    pub fn vector(&self, device: &Device, name: &str) -> Result<Tensor> {
        let stored = match self {
            Self::Gguf(file) => file.tensor(device, name),
            Self::SmolLm2(file) => file.tensor(device, &renamed(name)),
        };
        Ok(stored?.cast(DType::F32)?)
    }

    pub fn matrix(&self, device: &Device, name: &str) -> Result<Weights> {
        Ok(match self {
            Self::Gguf(file) => file.weights(device, name)?,
            Self::SmolLm2(file) => {
                Weights::quantize(&file.tensor(device, &renamed(name))?, WeightFormat::Q8_0)?
            }
        })
    }
}

fn renamed(name: &str) -> String {
    let parts = name
        .split('.')
        .map(|part| RENAMED.iter().find(|(ours, _)| *ours == part).map_or(part, |pair| pair.1));
    Vec::from_iter(parts).join(".")
}

fn gguf_config(file: &Gguf) -> Result<Config> {
    let architecture = file.metadata("general.architecture").and_then(Value::as_str);
    let architecture = architecture.context("the file names no architecture")?;
    let pairing = match architecture {
        "llama" => Pairing::Neighbours,
        "qwen2" | "qwen3" => Pairing::Halves,
        _ => {
            bail!("the file's architecture is {architecture:?}, and this program runs llama, qwen2 and qwen3")
        }
    };
    let setting = |name: &str| file.metadata(&format!("{architecture}.{name}"));
    let missing = |name: &str| format!("the file has no positive number for {architecture}.{name}");
    let size = |name: &str| {
        setting(name).and_then(Value::as_usize).filter(|&size| size > 0).with_context(|| missing(name))
    };
    let number = |name: &str| {
        setting(name).and_then(Value::as_f64).filter(|&number| number > 0.0).with_context(|| missing(name))
    };
    let scaling = setting("rope.scaling.type").and_then(Value::as_str).unwrap_or("linear");
    ensure!(
        ["none", "linear"].contains(&scaling),
        "the file's rotary scaling is {scaling:?}, which this program lacks"
    );
    let stretch = number("rope.scaling.factor").or(number("rope.scale_linear"));
    Ok(Config {
        layers: size("block_count")?,
        heads: size("attention.head_count")?,
        key_heads: size("attention.head_count_kv").or(size("attention.head_count"))?,
        context: size("context_length").unwrap_or(usize::MAX),
        epsilon: number("attention.layer_norm_rms_epsilon")? as f32,
        rotary_base: number("rope.freq_base").unwrap_or(10_000.0),
        rotary_features: size("rope.dimension_count").ok(),
        rotary_stretch: stretch.ok().filter(|_| scaling == "linear").unwrap_or(1.0),
        pairing,
    })
}

fn smollm2_config() -> Result<Config> {
    let config = smollm2_json("config.json")?;
    let number = |name: &str| config[name].as_f64().with_context(|| format!("config.json has no {name}"));
    Ok(Config {
        layers: number("num_hidden_layers")? as usize,
        heads: number("num_attention_heads")? as usize,
        key_heads: number("num_key_value_heads")? as usize,
        context: number("max_position_embeddings")? as usize,
        epsilon: number("rms_norm_eps")? as f32,
        rotary_base: number("rope_theta")?,
        rotary_features: None,
        rotary_stretch: 1.0,
        pairing: Pairing::Halves,
    })
}
