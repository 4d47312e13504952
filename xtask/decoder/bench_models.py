"""Writes the benchmark's decoders with random weights, in the types that `llama-quantize` gives each tensor.

Usage: bench_models.py FOLDER
This needs no llama.cpp. `bench/peers/llama_cpp.py` writes the same shapes and types through it.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from random_models import finish, random_tensor

# Layers, width, hidden width, heads, key heads and vocabulary.
MODELS = {"smollm2_135m": (30, 576, 1536, 9, 3, 49152), "llama32_1b": (16, 2048, 8192, 32, 8, 128256)}
# The type of most matrices, of the embeddings, and of some layers' values and down-projections.
FORMATS = {
    "Q8_0": (Type.Q8_0, Type.Q8_0, Type.Q8_0),
    "Q4_0": (Type.Q4_0, Type.Q6_K, Type.Q4_0),
    "Q4_K_M": (Type.Q4_K, Type.Q6_K, Type.Q6_K),
}
# Where a row is no multiple of 256.
NARROW = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}


def write(file: Path, sizes: tuple[int, ...], types: tuple[Type, Type, Type]) -> None:
    layers, width, hidden, heads, key_heads, vocabulary = sizes
    rng, writer, (usual, embedded, wider) = np.random.default_rng(0), gguf.GGUFWriter(file, "llama"), types
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)

    def matrix(name: str, kind: Type, rows: int, columns: int) -> None:
        kind = NARROW.get(kind, kind) if columns % 256 else kind
        some = random_tensor(rng, kind, 31, columns, 0.02)
        writer.add_tensor(f"{name}.weight", np.resize(some, (rows, some.shape[1])), raw_dtype=kind)

    matrix("token_embd", embedded, vocabulary, width)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(layers):
        is_wide = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        keys = width // heads * key_heads
        for name, rows in {
            "attn_q": width,
            "attn_k": keys,
            "attn_output": width,
            "ffn_gate": hidden,
            "ffn_up": hidden,
        }.items():
            matrix(f"blk.{layer}.{name}", usual, rows, width)
        matrix(f"blk.{layer}.attn_v", wider if is_wide else usual, keys, width)
        matrix(f"blk.{layer}.ffn_down", wider if is_wide else usual, width, hidden)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
    finish(writer)


if __name__ == "__main__":
    for model, sizes in MODELS.items():
        for name, types in FORMATS.items():
            write(Path(sys.argv[1], f"{model}_{name}.gguf"), sizes, types)
