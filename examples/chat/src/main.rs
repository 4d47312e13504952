//! Talks with a language model. `decoder.rs` is the network, and `session.rs` generates tokens with it.

mod bench;
mod checkpoint;
mod conversation;
mod decoder;
#[path = "../../common/download.rs"]
mod download;
mod session;
mod text;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use checkpoint::Checkpoint;
use clap::Parser;
use decoder::Decoder;
use serde_json::json;
use session::{End, Session};
use tensor8::{Device, Sampling, gguf::Gguf};
use text::Text;

const DEFAULT_CONTEXT: usize = 4096;

/// Talk with a llama, qwen2 or qwen3 language model
#[derive(Parser)]
#[command(group = clap::ArgGroup::new("given").args(["prompt", "tokens"]))]
struct Args {
    /// A GGUF file [default: SmolLM2-135M-Instruct, which is downloaded once]
    model: Option<PathBuf>,
    /// Reply to this message, and exit
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, requires = "prompt")]
    raw: bool,
    /// The system message
    #[arg(long, conflicts_with_all = ["raw", "tokens"])]
    system: Option<String>,
    /// Continue these token ids for --max-tokens, and print the new ones. This needs no tokenizer.
    #[arg(long, value_delimiter = ',')]
    tokens: Vec<i32>,
    /// Print one JSON object: the `prompt`, the new `tokens`, and their `logprobs` before any temperature
    #[arg(long, requires = "given")]
    json: bool,
    /// The most tokens in a reply
    #[arg(long, default_value_t = 1024)]
    max_tokens: usize,
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.6)]
    temperature: f32,
    /// Draw among this many of the likeliest tokens
    #[arg(long, default_value_t = 40)]
    top_k: usize,
    /// Draw among the likeliest tokens whose probabilities add up to this
    #[arg(long, default_value_t = 0.95)]
    top_p: f32,
    /// Makes the replies repeatable [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The most tokens in the conversation [default: 4096, or the model's own if that is less]
    #[arg(long)]
    context: Option<usize>,
    /// Print the microseconds for each token of a prompt of 512, and of a reply of 128
    #[arg(long, conflicts_with_all = ["given", "context"])]
    bench: bool,
    /// With --bench: the tokens that are in the context already
    #[arg(long, default_value_t = 0, requires = "bench")]
    depth: usize,
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let checkpoint = match &args.model {
        Some(path) => Checkpoint::Gguf(Gguf::open(path)?),
        None => Checkpoint::smollm2()?,
    };
    let config = checkpoint.config()?;
    let text = (args.tokens.is_empty() && !args.bench).then(|| Text::new(&checkpoint)).transpose()?;
    let context = match args.context {
        Some(context) => context,
        None if args.bench => DEFAULT_CONTEXT.max(args.depth.saturating_add(bench::PREFILL)),
        None => config.context.min(DEFAULT_CONTEXT.max(args.tokens.len().saturating_add(args.max_tokens))),
    };
    let decoder = Decoder::load(&Device::new()?, &checkpoint, config, context)?;
    if args.bench {
        let name = args.model.as_deref().and_then(|path| path.file_stem()?.to_str());
        return bench::run(&decoder, name.unwrap_or("smollm2_135m_q8_0"), args.depth);
    }

    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..));
    let sampling =
        Sampling::new().temperature(args.temperature).top_k(args.top_k).top_p(args.top_p).seed(seed);
    let session = &mut Session::new(&decoder, sampling, args.json)?;
    let Some(text) = &text else { return print_tokens(session, &args.tokens, None, &args) };
    conversation::stop_replies_on_ctrl_c()?;
    let Some(prompt) = &args.prompt else {
        return conversation::converse(session, text, args.system, args.max_tokens);
    };
    let messages =
        args.system.iter().map(|system| ("system", system.clone())).chain([("user", prompt.clone())]);
    let prompt =
        text.encode(&if args.raw { prompt.clone() } else { text.prompt(&Vec::from_iter(messages))? })?;
    match args.json {
        true => print_tokens(session, &prompt, Some(text), &args),
        false => conversation::reply(session, text, &prompt, args.max_tokens).map(drop),
    }
}

/// Only with a tokenizer does the end of a turn stop the reply.
fn print_tokens(session: &mut Session<'_>, prompt: &[i32], text: Option<&Text>, args: &Args) -> Result<()> {
    let (mut tokens, mut logprobs) = (Vec::new(), Vec::new());
    let end = session.generate(prompt, args.max_tokens, |token, logprob| {
        tokens.push(token);
        logprobs.extend(logprob);
        Ok(!text.is_some_and(|text| text.ends_turn(token)))
    })?;
    if end == End::FullContext {
        eprintln!("{}", conversation::full_context(session));
    }
    match args.json {
        true => println!("{}", json!({ "prompt": prompt, "tokens": tokens, "logprobs": logprobs })),
        false => println!("{}", Vec::from_iter(tokens.iter().map(i32::to_string)).join(",")),
    }
    Ok(())
}
