"""ONNX Runtime's WebGPU provider on MiniLM and Whisper's encoder: f32, f16 and the published int8 files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16

from common import Array, Bench, check, median_us, random_input, wall_us
from ort_webgpu import Bound, placement, session

TOKENS = 128


@dataclass(frozen=True)
class Case:
    name: str
    repository: str
    stem: str
    feeds: dict[str, Array]

    def load(self, dtype: str) -> onnx.ModelProto:
        suffix = "_quantized" if dtype == "int8" else ""
        model = onnx.load(hf_hub_download(self.repository, f"onnx/{self.stem}{suffix}.onnx"))
        del model.graph.output[1:]  # Whisper also returns 216 MB of attention weights.
        return convert_float_to_float16(model, keep_io_types=True) if dtype == "f16" else model


def minilm(batch: int) -> Case:
    ones = np.ones((batch, TOKENS), np.int64)
    feeds = {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}
    return Case("minilm", "Xenova/all-MiniLM-L6-v2", "model", feeds)


def whisper() -> Case:
    feeds = {"input_features": random_input(1, 80, 3000)}
    return Case("whisper", "Xenova/whisper-tiny", "encoder_model", feeds)


def time_case(bench: Bench, case: Case, dtype: str) -> None:
    """From host to host by the faster of a plain run and a captured graph. On the device, by the graph."""
    model, batch = case.load(dtype), len(next(iter(case.feeds.values())))
    dims = {
        dim.dim_param: size
        for port in model.graph.input
        for dim, size in zip(port.type.tensor_type.shape.dim, case.feeds[port.name].shape, strict=True)
        if dim.dim_param
    }
    file = model.SerializeToString()
    expected = ort.InferenceSession(file, providers=["CPUExecutionProvider"]).run(None, case.feeds)[0]

    plain = session(file, capture=False, dims=dims)
    run = partial(plain.run, None, case.feeds)
    check(run()[0], expected, dtype)
    times = [median_us(partial(wall_us, run))]
    on_cpu = sum(count for key, count in placement(plain).items() if key.startswith("CPU"))
    # A graph that is partly on the CPU cannot be captured.
    with bench.attempt(case.name, batch, dtype, "captured"):
        bound = Bound(session(file, dims=dims), case.feeds)
        check(bound.end_to_end(), expected, dtype)
        times.append(median_us(partial(wall_us, bound.end_to_end)))
        bench.record(case.name, batch, dtype, bound.slope_us())
    bench.record(f"{case.name}_end_to_end", batch, dtype, min(times), f"{on_cpu=} {times=}")


def main() -> None:
    bench = Bench("ort-webgpu")
    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    for case in [*map(minilm, bench.batches), whisper()]:
        for dtype in bench.dtypes("f32", "f16", "int8") if bench.wants(case.name) else ():
            with bench.attempt(case.name, dtype):
                time_case(bench, case, dtype)


if __name__ == "__main__":
    main()
