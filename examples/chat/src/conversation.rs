//! Talks with the user in the terminal.

use std::{
    io::{Write as _, stdin, stdout},
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use anyhow::{Result, anyhow};

use crate::{
    session::{End, Session},
    text::Text,
};

/// Ctrl-C clears this to stop a reply. Between replies it ends the program.
static REPLYING: AtomicBool = AtomicBool::new(false);

pub fn stop_replies_on_ctrl_c() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        if !REPLYING.swap(false, Ordering::Relaxed) {
            eprintln!();
            std::process::exit(130);
        }
    })?)
}

pub fn converse(
    session: &mut Session<'_>,
    text: &Text,
    system: Option<String>,
    most_tokens: usize,
) -> Result<()> {
    let opening = Vec::from_iter(system.map(|content| ("system", content)));
    let mut messages = opening.clone();
    eprint!("Type a message. /reset starts over, Ctrl-C stops a reply, and Ctrl-D quits.\n\n> ");
    for line in stdin().lines() {
        match line?.trim() {
            "" => {}
            "/reset" => messages.clone_from(&opening),
            line => {
                messages.push(("user", line.to_owned()));
                let prompt = text.encode(&text.prompt(&messages)?)?;
                if prompt.len() <= session.capacity() {
                    messages.push(("assistant", reply(session, text, &prompt, most_tokens)?));
                } else {
                    messages.pop();
                    eprintln!("{}\n", full_context(session));
                }
            }
        }
        eprint!("> ");
    }
    eprintln!();
    Ok(())
}

/// Prints the continuation of `prompt` as it comes, and then its speed.
pub fn reply(session: &mut Session<'_>, text: &Text, prompt: &[i32], most_tokens: usize) -> Result<String> {
    let (mut stream, mut whole, mut arrivals) =
        (text.tokenizer.decode_stream(true), String::new(), Vec::new());
    REPLYING.store(true, Ordering::Relaxed);
    let end = session.generate(prompt, most_tokens, |token, _| {
        arrivals.push(Instant::now());
        if text.ends_turn(token) {
            return Ok(false);
        }
        // A character may take several tokens, and the stream holds it back until it is whole.
        if let Some(piece) = stream.step(token as u32).map_err(|error| anyhow!(error))? {
            write!(stdout(), "{piece}").and_then(|()| stdout().flush())?;
            whole.push_str(&piece);
        }
        Ok(REPLYING.load(Ordering::Relaxed))
    });
    REPLYING.store(false, Ordering::Relaxed);
    writeln!(stdout())?;
    if end? == End::FullContext {
        eprintln!("{}", full_context(session));
    }
    if let [first, .., last] = arrivals[..] {
        let rate = (arrivals.len() - 1) as f64 / (last - first).as_secs_f64();
        eprintln!("[{} tokens, {rate:.1} tokens/s]\n", arrivals.len());
    }
    Ok(whole)
}

pub fn full_context(session: &Session<'_>) -> String {
    format!("The context of {} tokens is full. Start over, or give a larger --context.", session.capacity())
}
