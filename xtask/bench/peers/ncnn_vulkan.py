"""ncnn on Vulkan: f16 and int8 convolutions and models, f32 rows."""

from __future__ import annotations

import math
import struct
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from common import (
    IMAGE,
    Array,
    Bench,
    Conv,
    Node,
    Row,
    check,
    conv_node,
    median_us,
    random_input,
    reference,
    resnet,
    row_reference,
    wall_us,
)

Shape = tuple[int, ...]
F32_TAG, INT8_TAG = struct.pack("<I", 0), struct.pack("<I", 0x000D4B38)

START_UP = """
import sys, ncnn, numpy as np
net = ncnn.Net()
net.opt.use_vulkan_compute = True
net.load_param(sys.argv[1] + "/net.param")
net.load_model(sys.argv[1] + "/net.bin")
x = np.random.rand(3, 224, 224).astype(np.float32)
with net.create_extractor() as ex:
    ex.input("x", ncnn.Mat(x))
    print(np.array(ex.extract("y")[1]).argmax())
"""


class Graph:
    """Writes ncnn's .param and .bin files. Inputs: `x`, and the four-float `tick`."""

    def __init__(self, shape: Shape, hints: bool = True) -> None:
        self.hints = hints
        self.layers: list[tuple[str, str, list[str], str]] = []
        self.shapes: dict[str, Shape] = {}
        self.weights: list[bytes] = []
        self.add("Input", "x", [], shape)
        self.add("Input", "tick", [], (4,))

    def add(self, kind: str, name: str, inputs: list[str], shape: Shape, params: str = "") -> str:
        self.layers.append((kind, name, inputs, params))
        self.shapes[name] = shape
        return name

    def fence(self, name: str, previous: str, work: str) -> str:
        """A tiny blob whose extraction runs `work` and waits for it, without downloading it."""
        return self.add("Noop", name, [previous, work], (4,))

    def conv(self, n: Node, name: str, source: str, scales: Sequence[float] = ()) -> str:
        """No `scales`: float. One: int8 with float output. Two: int8 with int8 output."""
        c = n.conv
        assert c
        params = f"0={c.cout} 1={c.k} 2={c.dilation} 3={c.stride} 4={c.pad} 5=1 "
        params += f"6={n.weight.size} 7={c.groups} 8={(0, 1, 101)[len(scales)]} 9={int(n.relu)}"
        if scales:
            rows = n.weight.reshape(c.groups if c.groups > 1 else c.cout, -1)
            row_scales = 127 / np.abs(rows).max(1)
            data = np.rint(rows * row_scales[:, None]).astype(np.int8).tobytes()
            self.weights += [INT8_TAG, data, bytes(-len(data) % 4), n.bias.tobytes()]
            self.weights += [row_scales.tobytes(), np.array(scales, np.float32).tobytes()]
        else:
            self.weights += [F32_TAG, n.weight.tobytes(), n.bias.tobytes()]
        kind = "ConvolutionDepthWise" if c.groups > 1 else "Convolution"
        return self.add(kind, name, [source], n.shape, params)

    def save(self, folder: Path) -> None:
        uses = Counter(blob for _, _, inputs, _ in self.layers for blob in inputs)
        copies: dict[str, list[str]] = {}
        lines: list[str] = []

        def emit(kind: str, name: str, ins: list[str], outs: list[str], params: str) -> None:
            shape = self.shapes[name.removesuffix("_split")]
            hint = [len(shape), *reversed(shape), 1, 1][:4] * len(outs)
            if self.hints:
                params = f"-23330={len(hint)},{','.join(map(str, hint))} {params}"
            lines.append(" ".join([kind, name, str(len(ins)), str(len(outs)), *ins, *outs, params]))

        for kind, name, inputs, params in self.layers:
            emit(kind, name, [copies[b].pop() if b in copies else b for b in inputs], [name], params)
            if uses[name] > 1:  # A blob has one consumer; more need an explicit Split.
                copies[name] = [f"{name}_copy{i}" for i in range(uses[name])]
                emit("Split", f"{name}_split", [name], copies[name], "")
        blobs = len(self.layers) + sum(uses[name] for name in copies)
        (folder / "net.param").write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
        (folder / "net.bin").write_bytes(b"".join(self.weights))

    def load(self, f16: bool = True, winograd: bool = True) -> Any:
        net = ncnn.Net()
        net.opt.use_vulkan_compute = True
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = f16
        net.opt.use_winograd_convolution = winograd
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            if net.load_param(f"{folder}/net.param") or net.load_model(f"{folder}/net.bin"):
                raise RuntimeError("ncnn rejected the model")
        on_cpu = {layer.type for layer in net.layers() if not layer.support_vulkan} - {"Input"}
        if on_cpu or not net.opt.use_vulkan_compute:
            raise RuntimeError(f"CPU fallback: {on_cpu}")
        return net


def to_mat(batch: Array) -> Any:
    return ncnn.Mat(batch, batch_index=0) if len(batch) > 1 else ncnn.Mat(batch[0]).clone()


def extract(net: Any, x: Any, *blobs: str) -> tuple[list[float], Any]:
    """Extract `blobs` in order in one pass; return the time of each, and the last one."""
    times, out = [], ncnn.Mat()
    tick = to_mat(np.zeros((x.n, 4), np.float32))

    def step(blob: str) -> None:
        if status := ex.extract(blob, out):
            raise RuntimeError(f"extracting {blob} returned {status}")

    with net.create_extractor() as ex:
        ex.input("x", x)
        ex.input("tick", tick)
        times = [wall_us(partial(step, blob)) for blob in blobs]
    return times, out


def last_image(net: Any, x: Any) -> Array:
    out = extract(net, x, "y")[1]
    return np.array(out.batch(out.n - 1))


def repeat(g: Graph, source: str, n: int, op: Callable[[str, str], str], chain: bool) -> None:
    """Add `y` = op(source), a fence `ready` after the upload, `short` after n ops, `long` 2n."""
    op("y", source)
    fence = g.fence("ready", "tick", op("first", source))
    for label, count in (("short", n), ("long", 2 * n)):
        blob = source
        for i in range(count):
            blob = op(f"{label}_op{i}", blob if chain else source)
            if i == count - 1:
                fence = g.fence(label, fence, blob)
            elif not chain:
                fence = g.fence(f"{label}_fence{i}", fence, blob)


def slope_us(net: Any, x: Any, n: int) -> float:
    def sample() -> float:
        _, short, long = extract(net, x, "ready", "short", "long")[0]
        return (long - short) / n

    return median_us(sample)


def int8_scale(values: Array) -> float:
    return 127 / float(np.abs(values).max())


def time_conv(bench: Bench, c: Conv, dtype: str) -> None:
    node, n = conv_node(c), 8 if math.prod(c.in_shape) < 2**20 else 3
    hosts = {batch: random_input(batch, *c.in_shape) for batch in bench.batches}
    expected = {batch: reference([node], x[-1])[c.name] for batch, x in hosts.items()}
    g, source, scales = Graph(c.in_shape), "x", []
    if dtype == "int8":
        scales = [127.0, min(map(int8_scale, expected.values()))]
        source = g.add("Quantize", "quantized", ["x"], c.in_shape, "0=1")
        g.weights.append(struct.pack("<f", scales[0]))
    repeat(g, source, n, partial(g.conv, node, scales=scales), chain=False)
    has_winograd = (c.k, c.stride, c.dilation, c.groups) == (3, 1, 1, 1)
    nets = {w: g.load(winograd=w) for w in ((True, False) if has_winograd else (False,))}
    for batch, host in hosts.items():
        x, results = to_mat(host), []
        for winograd, net in nets.items():
            with bench.attempt(c.name, batch, dtype, f"{winograd=}"):
                out = last_image(net, x) / (scales[1] if scales else 1)
                error = check(out, expected[batch], dtype)
                results.append((round(slope_us(net, x, n), 1), f"{winograd=} error={error:.1e}"))
        if results:
            bench.record(c.name, batch, dtype, min(results)[0], str(results))


def time_row(bench: Bench, row: Row) -> None:
    host, g = random_input(*row.shape), Graph(row.shape)
    n = 16 if host.size < 2**20 else 3

    def op(name: str, source: str) -> str:
        if row.op == "softmax":
            return g.add("Softmax", name, [source], row.shape, f"0={row.axis} 1=1")
        shape = row.shape[: row.axis] + row.shape[row.axis + 1 :] or (1,)
        return g.add("Reduction", name, [source], shape, f"0=0 1=0 -23303=1,{row.axis} 5=1")

    # Softmax works in place: chaining it keeps a copy of the input out of the slope.
    repeat(g, "x", n, op, chain=row.op == "softmax")
    net, x = g.load(f16=False), to_mat(host[None])
    error = check(last_image(net, x), row_reference(row, host), "f32")
    bench.record(row.name, 1, "f32", slope_us(net, x, n), f"error={error:.1e}")


def model_graph(name: str, dtype: str, hints: bool) -> Graph:
    """int8 follows ncnn2int8: a conv feeding a conv emits int8; pooling and adds stay f16."""
    nodes, g = resnet(name), Graph(IMAGE, hints)
    seen = reference(nodes, random_input(1, *IMAGE)[0])
    feeds_conv = {n.inputs[0] for n in nodes if n.conv}
    for n in nodes:
        if n.conv:
            blobs = [n.inputs[0], n.name] if n.name in feeds_conv else [n.inputs[0]]
            scales = [int8_scale(seen[blob]) for blob in blobs if dtype == "int8"]
            g.conv(n, n.name, n.inputs[0], scales)
        elif n.kind == "maxpool":
            g.add("Pooling", n.name, n.inputs, n.shape, "0=0 1=3 2=2 3=1 5=1")
        elif n.kind == "add":
            total = g.add("BinaryOp", f"{n.name}_sum", n.inputs, n.shape, "0=0")
            g.add("ReLU", n.name, [total], n.shape)
        else:
            mean = g.add("Pooling", "mean", n.inputs, n.weight.shape[1:], "0=1 4=1")
            g.add("InnerProduct", n.name, [mean], n.shape, f"0=1000 1=1 2={n.weight.size}")
            g.weights += [F32_TAG, n.weight.tobytes(), n.bias.tobytes()]
    return g


def time_model(bench: Bench, name: str, dtype: str) -> None:
    g = model_graph(name, dtype, hints=True)
    nets = {winograd: g.load(winograd=winograd) for winograd in (True, False)}

    def pass_us(net: Any, x: Any) -> float:
        return round(median_us(lambda: extract(net, x, "y")[0][0]), 1)

    for batch in bench.batches:
        host = random_input(batch, *IMAGE)
        x, expected, results = to_mat(host), reference(resnet(name), host[-1])["y"], []
        for winograd, net in nets.items():
            with bench.attempt(name, batch, dtype, f"{winograd=}"):
                note = f"{winograd=} error={check(last_image(net, x), expected, dtype):.1e}"
                results.append((pass_us(net, x), note))
        if results:
            bench.record(f"{name}_end_to_end", batch, dtype, min(results)[0], str(results))


def main() -> None:
    bench = Bench("ncnn-vulkan")
    print(ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name(), ncnn.__version__)
    for case in bench.convs:
        for dtype in bench.dtypes("f16", "int8"):
            with bench.attempt(case.name, dtype):
                time_conv(bench, case, dtype)
    for row in bench.rows:
        with bench.attempt(row.name):
            time_row(bench, row)
    for dtype in bench.dtypes("f16", "int8"):
        for name in bench.models:
            with bench.attempt(name, dtype):
                time_model(bench, name, dtype)
        if bench.wants("start"):
            with bench.attempt("start", dtype), tempfile.TemporaryDirectory() as folder:
                model_graph("resnet50", dtype, hints=False).save(Path(folder))
                bench.start_up(dtype, START_UP, folder)


if __name__ == "__main__":
    main()
