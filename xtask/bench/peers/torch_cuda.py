"""PyTorch + cuDNN: f16 channels-last convolutions and models, f32 rows, and the card's ceilings."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from common import (
    IMAGE,
    Array,
    Bench,
    Node,
    check,
    conv_node,
    median_us,
    random_input,
    reference,
    resnet,
    row_reference,
    wall_us,
)

START_UP = """
import sys, torch, torchvision
with torch.device("meta"):
    model = torchvision.models.resnet50()
model.load_state_dict(torch.load(sys.argv[1], map_location="cuda"), assign=True)
model = model.eval().to(memory_format=torch.channels_last)
with torch.inference_mode():
    print(model(torch.rand(1, 3, 224, 224).cuda().half()).cpu().argmax())
"""


def capture(run: Callable[[], object], repeats: int = 1) -> torch.cuda.CUDAGraph:
    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            run()
    return graph


def device_us(run: Callable[[], object], repeats: int = 20, seconds: float = 0.2) -> float:
    """Device time of one `run`, from events around a CUDA graph that holds `repeats` of them."""
    graph = capture(run, repeats)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def sample() -> float:
        graph.replay()  # Keeps the queue busy, so that launch latency stays out of the sample.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / repeats

    return median_us(sample, seconds)


def half(array: Array) -> Tensor:
    x = torch.from_numpy(array).cuda().half()
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def build(nodes: list[Node], fused: bool = False) -> Callable[[Tensor], Tensor]:
    """Eager forward pass; `fused` uses cuDNN's conv + bias (+ add) + ReLU kernels."""
    params = {n.name: (half(n.weight), half(n.bias)) for n in nodes}
    by_name = {n.name: n for n in nodes}
    deferred = {n.inputs[1] for n in nodes if fused and n.kind == "add"}

    def geometry(n: Node) -> tuple[list[int], list[int], list[int], int]:
        assert n.conv
        return [n.conv.stride] * 2, [n.conv.pad] * 2, [n.conv.dilation] * 2, n.conv.groups

    def forward(x: Tensor) -> Tensor:
        values = {"x": x}
        for n in nodes:
            if n.name in deferred:
                continue
            x, (weight, bias) = values[n.inputs[0]], params[n.name]
            if n.conv and n.relu and fused:
                x = torch.cudnn_convolution_relu(x, weight, bias, *geometry(n))
            elif n.conv:
                x = F.conv2d(x, weight, bias, *geometry(n))
                x = x.relu_() if n.relu else x
            elif n.kind == "add" and fused:
                last = by_name[n.inputs[1]]
                source, (weight, bias) = values[last.inputs[0]], params[last.name]
                x = torch.cudnn_convolution_add_relu(source, weight, x, 1.0, bias, *geometry(last))
            elif n.kind == "add":
                x = values[n.inputs[1]].add_(x).relu_()
            elif n.kind == "maxpool":
                x = F.max_pool2d(x, 3, 2, 1)
            else:
                x = F.linear(x.mean((2, 3)), weight, bias)
            values[n.name] = x
        return x

    return forward


def time_model(bench: Bench, name: str, batch: int) -> None:
    host = random_input(batch, *IMAGE)
    expected, x = reference(resnet(name), host[-1])["y"], half(host)
    times = {}
    for fused in (False, True):
        with bench.attempt(name, batch, f"{fused=}"):
            model = build(resnet(name), fused)
            check(model(x)[-1].float().cpu().numpy(), expected, "f16")
            times[fused] = device_us(partial(model, x), repeats=2)
    model = build(resnet(name), min(times, key=times.__getitem__))
    outputs: list[Tensor] = []
    graph = capture(lambda: outputs.append(model(x)))

    def end_to_end() -> Array:
        x.copy_(torch.from_numpy(host).cuda())
        graph.replay()
        return np.asarray(outputs[-1].float().cpu().numpy())

    error = check(end_to_end()[-1], expected, "f16")
    bench.record(name, batch, "f16", min(times.values()), f"error={error:.1e} by fused: {times}")
    bench.record(f"{name}_end_to_end", batch, "f16", median_us(partial(wall_us, end_to_end)))


def time_ceilings(bench: Bench) -> None:
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    us = device_us(partial(torch.mul, source, 1.0, out=target), 4)  # A graph's memcpy is slower.
    bench.record("ceiling_copy_1gib", 1, "f32", us, f"{2**31 / us / 1e3:.0f} GB/s read + written")
    n = 8192
    floats = torch.randn(2, n, n, device="cuda", dtype=torch.half)
    ints = torch.randint(-127, 128, (2, n, n), device="cuda", dtype=torch.int8)
    for dtype, matmul, (a, b) in (("f16", torch.mm, floats), ("int8", torch._int_mm, ints)):
        us = device_us(partial(matmul, a, b.T), 4)
        bench.record("ceiling_matmul_8192", 1, dtype, us, f"{2 * n**3 / us / 1e6:.0f} TOP/s")


def main() -> None:
    bench = Bench("torch-cuda")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), torch.__version__, torch.backends.cudnn.version())
    if bench.wants("ceiling"):
        time_ceilings(bench)
    for case in bench.convs:
        for batch in bench.batches:
            with bench.attempt(case.name, batch):
                node, host = conv_node(case), random_input(batch, *case.in_shape)
                run = partial(build([node]), half(host))
                expected = reference([node], host[-1])[case.name]
                error = check(run()[-1].float().cpu().numpy(), expected, "f16")
                bench.record(case.name, batch, "f16", device_us(run), f"error={error:.1e}")
    for row in bench.rows:
        with bench.attempt(row.name):
            host = random_input(*row.shape)
            run = partial(getattr(torch, row.op), torch.from_numpy(host).cuda(), row.axis)
            error = check(run().cpu().numpy(), row_reference(row, host), "f32")
            bench.record(row.name, 1, "f32", device_us(run, 10), f"error={error:.1e}")
    for name in bench.models:
        for batch in bench.batches:
            with bench.attempt(name, batch):
                time_model(bench, name, batch)
    if bench.wants("start"):
        import torchvision

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "resnet50.pt")
            torch.save(torchvision.models.resnet50().half().state_dict(), path)
            bench.start_up("f16", START_UP, path)


if __name__ == "__main__":
    main()
