"""ONNX Runtime's WebGPU provider on MiniLM and Whisper's encoder, from host inputs to host outputs."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
from huggingface_hub import hf_hub_download

from common import Array, Bench, median_us, random_input, wall_us
from ort_webgpu import placement, session

TOKENS = 128
SUFFIXES = {"f32": "", "f16": "_fp16", "int8": "_quantized"}


def tokens(batch: int) -> dict[str, Array]:
    ones = np.ones((batch, TOKENS), np.int64)
    return {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}


def time_file(bench: Bench, case: str, dtype: str, source: tuple[str, str], feeds: dict[str, Array]) -> None:
    repository, stem = source
    # A graph that is partly on the CPU cannot be captured.
    s = session(Path(hf_hub_download(repository, f"onnx/{stem}{SUFFIXES[dtype]}.onnx")), capture=False)
    run = partial(s.run, None, feeds)
    if not np.isfinite(run()[0]).all():
        raise ArithmeticError("the result is not finite")
    on_cpu = sum(count for key, count in placement(s).items() if key.startswith("CPU"))
    batch = len(next(iter(feeds.values())))
    bench.record(f"{case}_end_to_end", batch, dtype, median_us(partial(wall_us, run)), f"{on_cpu=}")


def main() -> None:
    bench = Bench("ort-webgpu")
    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    whisper = ("Xenova/whisper-tiny", "encoder_model")
    cases = [("minilm", ("Xenova/all-MiniLM-L6-v2", "model"), tokens(batch)) for batch in bench.batches]
    cases.append(("whisper", whisper, {"input_features": random_input(1, 80, 3000)}))
    for case, source, feeds in cases:
        for dtype in SUFFIXES if bench.wants(case) else ():
            with bench.attempt(case, dtype):
                time_file(bench, case, dtype, source, feeds)


if __name__ == "__main__":
    main()
