//! Ranks sentences by their similarity to a query, with all-MiniLM-L6-v2.
//!
//! ```sh
//! cargo run --release --example embed -- "A cat sleeps." "Stocks fell." "The kitten takes a nap."
//! ```

#[path = "../common/download.rs"]
mod download;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Parser;
use indicatif::ProgressBar;
use tensor8::{Device, Linear, Tensor, onnx};
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
/// The model was trained on no more.
const MOST_TOKENS: usize = 256;
/// Sentences that go through the network together.
const BATCH: usize = 32;

/// Ranks sentences by their similarity to a query
#[derive(Parser)]
#[command(name = "embed")]
struct Args {
    query: String,
    #[arg(required = true)]
    sentences: Vec<String>,
    /// Download the f32 model instead of the int8 one
    #[arg(long)]
    float: bool,
    /// Read the ONNX model from this file
    #[arg(long, value_name = "FILE", conflicts_with = "float")]
    model: Option<PathBuf>,
    /// Read tokenizer.json from this file
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let file = if args.float { "onnx/model.onnx" } else { "onnx/model_quantized.onnx" };
    let model = args.model.map_or_else(
        || {
            download::cached(REPOSITORY, file, &ProgressBar::no_length(), |file| {
                onnx::Summary::read(file).is_ok()
            })
        },
        Ok,
    )?;
    let tokenizer = args.tokenizer.map_or_else(
        || {
            download::cached(REPOSITORY, "tokenizer.json", &ProgressBar::no_length(), |file| {
                Tokenizer::from_file(file).is_ok()
            })
        },
        Ok,
    )?;
    let mut tokenizer = Tokenizer::from_file(&tokenizer)
        .map_err(|error| anyhow!("cannot read {}: {error}", tokenizer.display()))?;
    // Rounding the length up lets batches share the model's programs.
    tokenizer.with_padding(Some(PaddingParams { pad_to_multiple_of: Some(16), ..Default::default() }));
    tokenizer
        .with_truncation(Some(TruncationParams { max_length: MOST_TOKENS, ..Default::default() }))
        .map_err(|error| anyhow!(error))?;

    let device = Device::new()?;
    let model = onnx::Model::load(&device, model)?;
    let texts: Vec<&str> = [&args.query].into_iter().chain(&args.sentences).map(String::as_str).collect();
    let batch = |texts: &[&str]| {
        embed(&device, &model, &tokenizer.encode_batch(texts.to_vec(), true).map_err(|error| anyhow!(error))?)
    };
    let embeddings = Tensor::concat(&texts.chunks(BATCH).map(batch).collect::<Result<Vec<_>>>()?, 0)?;
    let cosines =
        embeddings.slice(0, 1..)?.linear(&embeddings.slice(0, ..1)?, &Linear::new())?.to_vec::<f32>()?;

    let mut ranked: Vec<(f32, &String)> = cosines.into_iter().zip(&args.sentences).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().for_each(|(cosine, sentence)| println!("{cosine:>6.3}  {sentence}"));
    Ok(())
}

/// `[sentences, 384]`, each of length 1.
fn embed(device: &Device, model: &onnx::Model, sentences: &[Encoding]) -> Result<Tensor> {
    let [count, length] = [sentences.len(), sentences[0].len()];
    let upload = |field: fn(&Encoding) -> &[u32]| {
        let values: Vec<i64> = sentences.iter().flat_map(field).copied().map(i64::from).collect();
        Tensor::from_i64(device, &values, [count, length])
    };
    let (ids, mask, types) =
        (upload(Encoding::get_ids)?, upload(Encoding::get_attention_mask)?, upload(Encoding::get_type_ids)?);
    let outputs = model.run([("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)])?;
    // The mean over the real tokens points the same way as their sum.
    Ok(outputs
        .get("last_hidden_state")?
        .mul(&mask.reshape([count, length, 1])?)?
        .sum(1)?
        .l2_normalize(-1, 1e-12)?)
}
