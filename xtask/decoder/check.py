"""Checks the chat example: its numbers against a NumPy decoder, and its tokenizer against llama.cpp's.

Usage: check.py CHAT FOLDER_OF_LLAMA_CPP_PROGRAMS
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

import random_models
from reference import Decoder

MARGIN = 0.1
PATHS = os.environ.get("TENSOR8_TEST_PATHS", "portable,wgsl,native").split(",")
QUESTION = "What is the capital of France?"
TEXTS = [
    "Hello world, it's 12345.678 o'clock!",
    "  two  spaces\n\n\tand a tab   ",
    "naïve café, 東京, привет 🙂",
    "<|im_start|>user\nI'LL say x=f(1);<|im_end|>\n",
]


def chat(*arguments: str | Path, path: str = "native") -> str:
    command = [sys.argv[1], *arguments, "--temperature", "0"]
    return subprocess.check_output(command, text=True, env=os.environ | {"TENSOR8_PATH": path})


def check_numbers(file: Path, prompt: list[int], paths: list[str]) -> None:
    decoder, worst = Decoder(file), 0.0
    for path in paths:
        found = json.loads(
            chat(file, "--tokens", ",".join(map(str, prompt)), "--max-tokens", "6", "--json", path=path)
        )
        rows = decoder.logprobs(prompt + found["tokens"][:-1])[len(prompt) - 1 :]
        expected = rows[range(6), found["tokens"]]
        worst = max(worst, np.abs(expected - found["logprobs"]).max(), (rows.max(1) - expected).max())
        assert worst < MARGIN, f"{file.name} on {path} gives {found}, and the reference {expected}"
    print(f"{file.name}: within {worst:.4f} of the reference", flush=True)


def check_tokenizer(file: Path, settings: dict[str, Any]) -> None:
    """Gives a random model these tokenizer settings. Its embeddings need not cover them."""
    writer = random_models.start_model(file, "llama", [Type.Q8_0], 32, 0)
    for name, value in settings.items():
        writer.add_key_value(f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value))
    writer.add_bos_token_id(1)
    random_models.finish(writer)
    for text in TEXTS:
        command = [
            f"{sys.argv[2]}/llama-tokenize",
            "-m",
            str(file),
            "--ids",
            "--log-disable",
            "--no-escape",
            "-p",
            text,
        ]
        expected = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        found = json.loads(chat(file, "--prompt", text, "--raw", "--max-tokens", "0", "--json"))["prompt"]
        assert found == expected, f"{file.name} splits {text!r} as {found}, and llama.cpp as {expected}"
    print(f"{file.name}: the tokens of llama.cpp", flush=True)


def sentence_piece(words: list[str]) -> dict[str, Any]:
    pieces = [
        word.replace("Ġ", "▁") for word in words if word.replace("Ġ", "").isascii() and "<|" not in word
    ]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    types = [2, 3, 3] + [6] * 256 + [1] * len(pieces)
    return {
        "model": "llama",
        "tokens": tokens,
        "token_type": types,
        "scores": [-float(rank) for rank in range(len(tokens))],
    }


def main(folder: Path) -> None:
    for seed, (architecture, kind) in enumerate(
        (a, k) for a in random_models.ARCHITECTURES for k in random_models.TYPES
    ):
        file = folder / f"{architecture}_{kind.name}.gguf"
        random_models.finish(random_models.start_model(file, architecture, [kind], 256, seed))
        check_numbers(
            file, np.random.default_rng(seed).integers(random_models.VOCABULARY, size=33).tolist(), PATHS
        )

    whole, small = folder / "smollm2_F16.gguf", folder / "smollm2_Q4_K_M.gguf"
    subprocess.run([sys.executable, "smollm2.py", whole], check=True)
    subprocess.run([f"{sys.argv[2]}/llama-quantize", whole, small, "Q4_K_M"], check=True, capture_output=True)
    fields = gguf.GGUFReader(small).fields
    vocabulary = {
        name: fields[f"tokenizer.ggml.{name}"].contents()
        for name in ("model", "tokens", "token_type", "merges")
    }
    for split in ("smollm", "llama-bpe", "qwen2"):
        check_tokenizer(folder / f"{split}.gguf", vocabulary | {"pre": split})
    check_tokenizer(folder / "sentence_piece.gguf", sentence_piece(vocabulary["tokens"][17:8000]))

    check_numbers(
        small,
        json.loads(chat(small, "--prompt", QUESTION, "--max-tokens", "0", "--json"))["prompt"],
        PATHS[-1:],
    )
    for model in ([small], []):
        reply = chat(*model, "--prompt", QUESTION, "--max-tokens", "12")
        assert "Paris" in reply, f"{model} replies {reply!r}"
        print(reply.strip(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
