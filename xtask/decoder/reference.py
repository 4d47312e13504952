"""A NumPy decoder for `llama`, `qwen2` and `qwen3` GGUF files, on dequantized weights with no cache.

Usage: reference.py FILE.gguf TOKEN,TOKEN,... COUNT
Prints the next COUNT greedy tokens.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def log_softmax(x: np.ndarray) -> np.ndarray:
    x = x - x.max(-1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(-1, keepdims=True)))


class Decoder:
    def __init__(self, file: Path) -> None:
        self.reader = gguf.GGUFReader(file)
        self.architecture = self.reader.fields["general.architecture"].contents()
        self.weights = {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in self.reader.tensors}

    def setting(self, name: str, default: Any = None) -> Any:
        field = self.reader.fields.get(f"{self.architecture}.{name}")
        return field.contents() if field else default

    def linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return np.asarray(x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0))

    def norm(self, x: np.ndarray, name: str) -> np.ndarray:
        epsilon = self.setting("attention.layer_norm_rms_epsilon")
        return np.asarray(
            x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * self.weights[f"{name}.weight"]
        )

    def rotate(self, x: np.ndarray) -> np.ndarray:
        _, length, size = x.shape
        speeds = self.setting("rope.freq_base", 1e4) ** (-np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(length), speeds / self.weights.get("rope_freqs.weight", 1))
        neighbours = self.architecture == "llama"
        first, second = (
            (np.s_[..., 0::2], np.s_[..., 1::2])
            if neighbours
            else (np.s_[..., : size // 2], np.s_[..., size // 2 :])
        )
        y = np.empty_like(x)
        y[first] = x[first] * np.cos(angles) - x[second] * np.sin(angles)
        y[second] = x[first] * np.sin(angles) + x[second] * np.cos(angles)
        return y

    def attend(self, x: np.ndarray, block: str) -> np.ndarray:
        heads, shared = self.setting("attention.head_count"), self.setting("attention.head_count_kv")
        q, k, v = (
            self.linear(x, f"{block}.attn_{name}")
            .reshape(len(x), count, -1)
            .swapaxes(0, 1)
            .repeat(heads // count, 0)
            for name, count in (("q", heads), ("k", shared), ("v", shared))
        )
        if self.architecture == "qwen3":
            q, k = self.norm(q, f"{block}.attn_q_norm"), self.norm(k, f"{block}.attn_k_norm")
        scores = self.rotate(q) @ self.rotate(k).swapaxes(1, 2) / q.shape[-1] ** 0.5
        scores = np.where(np.tri(len(x), dtype=bool), scores, -np.inf)
        return self.linear(
            (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(len(x), -1), f"{block}.attn_output"
        )

    def logprobs(self, tokens: list[int]) -> np.ndarray:
        """Row i is for the token that follows token i."""
        x = self.weights["token_embd.weight"][tokens]
        for block in (f"blk.{i}" for i in range(self.setting("block_count"))):
            x = x + self.attend(self.norm(x, f"{block}.attn_norm"), block)
            h = self.norm(x, f"{block}.ffn_norm")
            gate = self.linear(h, f"{block}.ffn_gate")
            x = x + self.linear(
                gate * (1 + np.tanh(gate / 2)) / 2 * self.linear(h, f"{block}.ffn_up"), f"{block}.ffn_down"
            )
        head = "output" if "output.weight" in self.weights else "token_embd"
        return log_softmax(self.linear(self.norm(x, "output_norm"), head))


if __name__ == "__main__":
    decoder, tokens = Decoder(Path(sys.argv[1])), [int(token) for token in sys.argv[2].split(",")]
    for _ in range(int(sys.argv[3])):
        tokens.append(int(decoder.logprobs(tokens)[-1].argmax()))
        print(tokens[-1], end=" ", flush=True)
    print()
