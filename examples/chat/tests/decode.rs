//! Runs the program on tiny models. `xtask/decoder/random_models.py` wrote them, and the reference's values.

use std::process::{Command, Output};

use serde_json::Value;

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models");

fn chat(model: &str, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chat"));
    // The validation layer would print among the results.
    command.env_remove("VK_INSTANCE_LAYERS");
    command.current_dir(MODELS).arg(model).args(arguments.split_whitespace()).output().unwrap()
}

fn json(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn each_architecture_gives_the_tokens_and_the_log_probabilities_of_the_reference() {
    let expected: Value = serde_json::from_str(include_str!("models/expected.json")).unwrap();
    for architecture in ["llama", "qwen2", "qwen3"] {
        let (expected, model) = (&expected[architecture], format!("{architecture}.gguf"));
        let prompt = expected["prompt"].to_string().replace(['[', ']'], "");
        let found = json(&chat(&model, &format!("--tokens {prompt} --temperature 0 --max-tokens 8 --json")));
        assert_eq!(found["tokens"], expected["tokens"], "{architecture}");
        for step in 0..8 {
            let [found, expected] = [&found, expected].map(|all| all["logprobs"][step].as_f64().unwrap());
            assert!(
                (found - expected).abs() < 0.02,
                "{architecture} gives {found} for {expected} at step {step}"
            );
        }
    }
}

#[test]
fn a_seed_repeats_a_reply_and_a_full_context_ends_it() {
    let reply = |seed: u32| {
        chat("llama.gguf", &format!("--tokens 1,2 --temperature 2 --seed {seed} --context 12 --json"))
    };
    let (first, tokens) = (reply(1), |output: &Output| json(output)["tokens"].as_array().unwrap().clone());
    assert!(String::from_utf8_lossy(&first.stderr).contains("The context of 12 tokens is full"));
    assert_eq!(tokens(&first).len(), 11);
    assert!(tokens(&first) == tokens(&reply(1)) && tokens(&first) != tokens(&reply(2)));
}

#[test]
fn errors_name_their_cause() {
    let cases = [
        ("../../../../tests/fixtures/blocks.gguf", "--tokens 1", "architecture is \"blocks\""),
        ("expected.json", "--tokens 1", "expected.json is not a GGUF file"),
        ("llama.gguf", "--tokens 101", "token 101 is not in the vocabulary of 101"),
        ("llama.gguf", "--tokens 1,2,3 --context 2", "the prompt has 3 tokens, and the context holds 2"),
        ("llama.gguf", "", "without a tokenizer, give --tokens"),
    ];
    for (model, arguments, words) in cases {
        let output = chat(model, arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(words), "{model} {arguments}: {message}");
    }
}
