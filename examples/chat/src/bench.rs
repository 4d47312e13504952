//! Times a model as llama.cpp's `llama-bench` does, and prints the rows of the project's benchmarks.

use std::time::Instant;

use anyhow::Result;
use tensor8::Sampling;

use crate::{decoder::Decoder, session::Session};

pub const PREFILL: usize = 512;
const DECODE: usize = 128;
const RUNS: usize = 5;

/// `name` is the model's file name, such as `llama32_1b_Q4_0`. Both cases start behind `depth` tokens.
pub fn run(decoder: &Decoder, name: &str, depth: usize) -> Result<()> {
    let (device, name) = (&decoder.device, name.to_lowercase());
    eprintln!("{:.1} MB of weights on {}", device.allocated_bytes() as f64 / 1e6, device.adapter_name());
    let is_format = |rest: &str| {
        ["q4_", "q5_", "q6_", "q8_", "f16", "f32", "bf16"].iter().any(|start| rest.starts_with(start))
    };
    let separator =
        name.match_indices(['_', '-', '.']).map(|(at, _)| at).find(|at| is_format(&name[at + 1..]));
    let (model, format) = separator.map_or((&*name, "unknown"), |at| (&name[..at], &name[at + 1..]));

    let mut session = Session::new(decoder, Sampling::new().temperature(0.0), false)?;
    let mut run = 0;
    for (case, prompt_tokens, new_tokens, counted) in
        [("prefill", PREFILL, 1, PREFILL), ("decode", 1, DECODE, DECODE)]
    {
        let mut microseconds = || {
            // Each run has another prompt, or the session would not read it again.
            run += 1;
            let prompt = [vec![0; depth], vec![run % decoder.vocabulary() as i32; prompt_tokens]].concat();
            let start = Instant::now();
            session.generate(&prompt, new_tokens, |_, _| Ok(true))?;
            anyhow::Ok(start.elapsed().as_secs_f64() * 1e6 / counted as f64)
        };
        // The first run traces the programs, and the second is the first on specialized pipelines.
        microseconds().map(|_| device.settle()).and_then(|()| microseconds())?;
        let mut times = (0..RUNS).map(|_| microseconds()).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        let place = if depth > 0 { format!("_at{depth}") } else { String::new() };
        println!(
            "tensor8-{},{model}_{case}{counted}{place},1,{format},{:.2}",
            device.path(),
            times[RUNS / 2]
        );
    }
    Ok(())
}
