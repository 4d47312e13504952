"""Writes small GGUF files with random weights.

Usage: random_models.py
Rewrites the committed fixtures: one tensor of each type, and a model of each architecture with its
reference values.
"""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from reference import Decoder

ROOT = Path(__file__).parents[2]
ARCHITECTURES = ("llama", "qwen2", "qwen3")
TYPES = [Type[name] for name in "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K".split()]
# Python cannot quantize to these. Where each block has its f16 factors, and their relative size.
K_FACTORS = {Type.Q4_K: {0: 4e-3, 2: 3e-2}, Type.Q5_K: {0: 2e-3, 2: 3e-2}, Type.Q6_K: {208: 7e-4}}
VOCABULARY = 101


def random_tensor(rng: np.random.Generator, kind: Type, rows: int, columns: int, size: float) -> np.ndarray:
    """The stored form of weights whose standard deviation is near `size`."""
    if kind not in K_FACTORS:
        return gguf.quants.quantize(rng.normal(0, size, (rows, columns)).astype(np.float32), kind)
    blocks = rng.integers(0, 256, (rows * columns // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    for at, factor in K_FACTORS[kind].items():
        factors = rng.uniform(0.7, 1.3, (len(blocks), 1)) * factor * size
        blocks[:, at : at + 2] = factors.astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def start_model(
    file: Path, architecture: str, types: Iterable[Type], width: int, seed: int
) -> gguf.GGUFWriter:
    """A model of two layers. Each matrix gets the next of `types` that its rows allow."""
    rng, kinds, writer = (
        np.random.default_rng(seed),
        itertools.cycle(types),
        gguf.GGUFWriter(file, architecture),
    )
    heads, key_heads, hidden = 4, 2, 256
    head = width // (2 if architecture == "qwen3" else heads)
    writer.add_block_count(2)
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(5000.0)

    def matrix(name: str, rows: int, columns: int, gain: float = 1.0) -> None:
        kind = next(kind for kind in kinds if columns % gguf.GGML_QUANT_SIZES[kind][0] == 0)
        writer.add_tensor(
            f"{name}.weight", random_tensor(rng, kind, rows, columns, gain / columns**0.5), raw_dtype=kind
        )

    def vector(name: str, size: int, low: float = 0.5) -> None:
        writer.add_tensor(name, rng.uniform(low, 1.5, size).astype(np.float32))

    matrix("token_embd", VOCABULARY, width, 3.0)
    vector("output_norm.weight", width)
    if architecture == "llama":
        vector("rope_freqs.weight", head // 2)
    if architecture != "qwen3":
        matrix("output", VOCABULARY, width, 3.0)
    for block in ("blk.0", "blk.1"):
        for name, count in (("q", heads), ("k", key_heads), ("v", key_heads)):
            matrix(f"{block}.attn_{name}", count * head, width)
            if architecture == "qwen2":
                vector(f"{block}.attn_{name}.bias", count * head, -1.5)
            if architecture == "qwen3" and name != "v":
                vector(f"{block}.attn_{name}_norm.weight", head)
        matrix(f"{block}.attn_output", width, heads * head)
        matrix(f"{block}.ffn_gate", hidden, width)
        matrix(f"{block}.ffn_up", hidden, width)
        matrix(f"{block}.ffn_down", width, hidden)
        vector(f"{block}.attn_norm.weight", width)
        vector(f"{block}.ffn_norm.weight", width)
    return writer


def write_blocks(file: Path) -> None:
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(file, "blocks")
    for kind in TYPES:
        # The second row's scales are subnormal in some types.
        stored = np.concatenate([random_tensor(rng, kind, 1, 512, size) for size in (1.0, 0.002)])
        writer.add_tensor(kind.name, stored, raw_dtype=kind)
        writer.add_tensor(f"{kind.name}.expected", gguf.quants.dequantize(stored, kind).astype(np.float32))
    writer.add_tensor("unsupported", np.zeros((1, 84), np.uint8), raw_dtype=Type.Q2_K)
    writer.add_array("words", ["one", "twö"])
    writer.add_int16("negative", -3)
    writer.add_float32("half", 0.5)
    writer.add_bool("truth", True)
    finish(writer)


def main() -> None:
    write_blocks(ROOT / "tests/fixtures/blocks.gguf")
    folder, expected = ROOT / "examples/chat/tests/models", {}
    folder.mkdir(exist_ok=True)
    mixes = ([Type.Q4_K, Type.Q4_0], [Type.Q8_0, Type.Q5_K, Type.Q4_1, Type.Q5_0], [Type.Q6_K, Type.Q5_1])
    for seed, (architecture, types) in enumerate(zip(ARCHITECTURES, mixes, strict=True)):
        file = folder / f"{architecture}.gguf"
        finish(start_model(file, architecture, types, 64, seed))
        decoder, tokens, steps = (
            Decoder(file),
            np.random.default_rng(seed).integers(VOCABULARY, size=19).tolist(),
            [],
        )
        for _ in range(8):
            steps.append(decoder.logprobs(tokens)[-1])
            tokens.append(int(steps[-1].argmax()))
        margin = min(np.diff(np.sort(step))[-1] for step in steps)
        assert margin > 0.02, f"two tokens of {architecture} are only {margin} apart; choose another seed"
        logprobs = [round(float(step.max()), 4) for step in steps]
        expected[architecture] = {"prompt": tokens[:19], "tokens": tokens[19:], "logprobs": logprobs}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
