//! Between text and tokens: the model's tokenizer and its chat template.

use std::collections::HashMap;

use anyhow::{Context as _, Result, anyhow, bail};
use minijinja::{Environment, ErrorKind, context};
use serde_json::{Value as Json, json};
use tensor8::gguf::{Gguf, Value};
use tokenizers::Tokenizer;

use crate::checkpoint::{Checkpoint, smollm2_file, smollm2_json};

/// GGUF's types of the tokens that are matched whole: unknown, control and user-defined.
const UNKNOWN: usize = 2;
const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;

/// The tokens that end a turn in the supported families. A file's own end of sequence may be another.
const ENDS_OF_TURNS: [&str; 4] = ["<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<|end_of_text|>"];

pub struct Text {
    pub tokenizer: Tokenizer,
    template: Option<String>,
    /// The text of the tokens that begin and end a sequence.
    bos: String,
    eos: String,
    adds_bos: bool,
}

impl Text {
    pub fn new(checkpoint: &Checkpoint) -> Result<Self> {
        let Checkpoint::Gguf(file) = checkpoint else {
            let config = smollm2_json("tokenizer_config.json")?;
            let text = |name: &str| config[name].as_str().map(str::to_owned);
            return Ok(Self {
                tokenizer: Tokenizer::from_file(smollm2_file("tokenizer.json")?)
                    .map_err(|error| anyhow!(error))?,
                template: text("chat_template"),
                bos: text("bos_token").unwrap_or_default(),
                eos: text("eos_token").unwrap_or_default(),
                adds_bos: false,
            });
        };
        let (description, usually_adds_bos) = describe_tokenizer(file)?;
        let tokenizer: Tokenizer = description
            .to_string()
            .parse()
            .map_err(|error| anyhow!("the file's tokenizer is damaged: {error}"))?;
        let special = |name: &str| tokenizer.id_to_token(setting(file, name)?.as_usize()? as u32);
        Ok(Self {
            template: file.metadata("tokenizer.chat_template").and_then(Value::as_str).map(str::to_owned),
            bos: special("bos_token_id").unwrap_or_default(),
            eos: special("eos_token_id").unwrap_or_default(),
            adds_bos: setting(file, "add_bos_token").and_then(Value::as_bool).unwrap_or(usually_adds_bos),
            tokenizer,
        })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        let bos = if self.adds_bos { &self.bos } else { "" };
        let encoding =
            self.tokenizer.encode(format!("{bos}{text}"), false).map_err(|error| anyhow!(error))?;
        Ok(encoding.get_ids().iter().map(|&id| id as i32).collect())
    }

    /// The prompt for the reply to `messages`, each of which is a role and a text.
    pub fn prompt(&self, messages: &[(&str, String)]) -> Result<String> {
        let template = self
            .template
            .as_ref()
            .context("the model has no chat template; continue a text with --prompt and --raw")?;
        let mut jinja = Environment::new();
        jinja.set_syntax(
            minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?,
        );
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let messages = Vec::from_iter(
            messages.iter().map(|(role, content)| context! { role => *role, content => content.as_str() }),
        );
        let values = context! { messages, add_generation_prompt => true, bos_token => self.bos.as_str(), eos_token => self.eos.as_str() };
        let prompt = jinja.render_str(template, values).context("the model's chat template fails")?;
        // Some templates begin with the token that `encode` adds.
        Ok(prompt.strip_prefix(&self.bos).filter(|_| self.adds_bos).unwrap_or(&prompt).to_owned())
    }

    pub fn ends_turn(&self, token: i32) -> bool {
        self.tokenizer
            .id_to_token(token as u32)
            .is_some_and(|text| text == self.eos || ENDS_OF_TURNS.contains(&&*text))
    }
}

fn setting<'a>(file: &'a Gguf, name: &str) -> Option<&'a Value> {
    file.metadata(&format!("tokenizer.ggml.{name}"))
}

fn list<'a, T>(file: &'a Gguf, name: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
    let values =
        setting(file, name).and_then(Value::as_array).and_then(|values| values.iter().map(convert).collect());
    values
        .with_context(|| format!("the file has no tokenizer.ggml.{name}; without a tokenizer, give --tokens"))
}

/// The file's tokenizer as a `tokenizer.json`, and whether its kind begins a text with a token of its own.
fn describe_tokenizer(file: &Gguf) -> Result<(Json, bool)> {
    let tokens = list(file, "tokens", Value::as_str)?;
    let ids: HashMap<&str, usize> = tokens.iter().copied().zip(0..).collect();
    let [kind, split] =
        ["model", "pre"].map(|name| setting(file, name).and_then(Value::as_str).unwrap_or("default"));
    let mut description = match kind {
        "gpt2" => byte_level(split, list(file, "merges", |merge| merge.as_str()?.split_once(' '))?)?,
        "llama" => {
            let adds_space = setting(file, "add_space_prefix").and_then(Value::as_bool).unwrap_or(true);
            sentence_piece(&tokens, &ids, &list(file, "scores", Value::as_f64)?, adds_space)
        }
        _ => bail!("the file's tokenizer is {kind:?}, and this program reads gpt2 and llama"),
    };
    let types = list(file, "token_type", Value::as_usize).unwrap_or_default();
    let whole = tokens.iter().zip(types).filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
    let added = whole.map(|(token, kind)| {
        json!({ "id": ids[token], "content": token, "special": kind != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false })
    });
    description["added_tokens"] = added.collect();
    description["model"]["vocab"] = json!(ids);
    Ok((description, kind == "llama" || split.starts_with("llama")))
}

/// Byte-pair encoding of bytes, within the words that the named split gives.
fn byte_level(split: &str, merges: Vec<(&str, &str)>) -> Result<Json> {
    let bytes = |splits_words: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits_words });
    let words = |digits: &str| {
        let pattern = [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
            digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ];
        json!([{ "type": "Split", "pattern": { "Regex": pattern.concat() }, "behavior": "Isolated", "invert": false }, bytes(false)])
    };
    let steps = match split {
        "gpt-2" => json!([bytes(true)]),
        "smollm" => json!([{ "type": "Digits", "individual_digits": true }, bytes(true)]),
        "llama3" | "llama-v3" | "llama-bpe" => words(r"\p{N}{1,3}"),
        "qwen2" | "deepseek-r1-qwen" => words(r"\p{N}"),
        _ => bail!(
            "the file's tokenizer splits words as {split:?}, and this program knows gpt-2, smollm, llama-bpe and qwen2"
        ),
    };
    Ok(json!({
        "model": { "type": "BPE", "merges": merges, "ignore_merges": split.starts_with("llama") },
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "decoder": bytes(false),
    }))
}

/// SentencePiece joins any two tokens that make a third, starting with the third of the highest score.
fn sentence_piece(tokens: &[&str], ids: &HashMap<&str, usize>, scores: &[f64], adds_space: bool) -> Json {
    let mut ranked = Vec::from_iter(tokens.iter().zip(scores));
    ranked.sort_by(|a, b| b.1.total_cmp(a.1));
    let halves = ranked
        .into_iter()
        .flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    let merges =
        Vec::from_iter(halves.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)));
    let replace =
        |from: &str, to: &str| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
    let strip = json!({ "type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0 });
    json!({
        "model": { "type": "BPE", "merges": merges, "byte_fallback": true },
        "normalizer": { "type": "Sequence", "normalizers": [{ "type": "Prepend", "prepend": if adds_space { " " } else { "" } }, replace(" ", "▁")] },
        "decoder": { "type": "Sequence", "decoders": [replace("▁", " "), { "type": "ByteFallback" }, { "type": "Fuse" }, strip] },
    })
}
