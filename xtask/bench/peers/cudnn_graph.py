"""cuDNN's graph API: NHWC convolution with a fused epilogue, f16 -> f16 and int8 -> int8."""

from __future__ import annotations

from functools import partial
from typing import Any

import cudnn
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from common import Array, Bench, Conv, check, conv_node, random_input, reference
from torch_cuda import device_us

# How many of the plans that cuDNN's heuristics rank first are timed.
PLANS = 6


def nhwc(x: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(x, dtype=dtype, memory_format=torch.channels_last).copy_(x)


def operands(c: Conv, host: Array, expected: Array, dtype: str) -> tuple[dict[str, Tensor], float]:
    """The graph's inputs and the real value of one output step."""
    node = conv_node(c)
    x, weight, bias = (torch.from_numpy(a).cuda() for a in (host, node.weight, node.bias))
    bias = bias.view(1, -1, 1, 1)
    if c.groups == 1:  # Tensor-core kernels need aligned channels: RGB is padded to four.
        x, weight = (F.pad(t, (0, 0, 0, 0, 0, -c.cin % 4)) for t in (x, weight))
    if dtype == "f16":
        return {"x": nhwc(x, torch.half), "w": nhwc(weight, torch.half), "bias": bias.half()}, 1.0
    weight_step = weight.abs().amax((1, 2, 3), keepdim=True) / 127
    out_step = float(np.abs(expected).max()) / 127
    return {
        "x": nhwc((x * 127).round(), torch.int8),
        "w": nhwc((weight / weight_step).round(), torch.int8),
        "scale": weight_step.view(1, -1, 1, 1) / 127 / out_step,
        "bias": bias / out_step,
    }, out_step


def time_conv(bench: Bench, handle: Any, c: Conv, batch: int, dtype: str) -> None:
    host = random_input(batch, *c.in_shape)
    expected = reference([conv_node(c)], host[-1])[c.name]
    inputs, out_step = operands(c, host, expected, dtype)
    out = nhwc(torch.zeros(batch, *c.out_shape, device="cuda"), inputs["x"].dtype)

    types = cudnn.data_type
    graph = cudnn.pygraph(handle=handle, intermediate_data_type=types.FLOAT, compute_data_type=types.FLOAT)

    def declare(t: Tensor) -> Any:
        _, channels, h, w = t.shape
        stride = [channels * h * w, 1, channels * w, channels]
        return graph.tensor(dim=list(t.shape), stride=stride, data_type=t.dtype)

    ports = {name: declare(t) for name, t in inputs.items()}
    accumulator = types.INT32 if dtype == "int8" else types.FLOAT
    y = graph.conv_fprop(
        image=ports["x"],
        weight=ports["w"],
        padding=[c.pad] * 2,
        stride=[c.stride] * 2,
        dilation=[c.dilation] * 2,
        compute_data_type=accumulator,
    )
    if dtype == "int8":
        y = graph.mul(a=y.set_data_type(accumulator), b=ports["scale"])
    y = graph.bias(input=y, bias=ports["bias"])
    y.set_output(True).set_data_type(types.INT8 if dtype == "int8" else types.HALF)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.check_support()
    buffers = {ports[name]: t for name, t in inputs.items()} | {y: out}

    def run(plan: int, workspace: Tensor) -> None:
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute_plan_at_index(buffers, workspace, plan, handle=handle)

    candidates = []
    for plan in range(graph.get_execution_plan_count()):
        try:
            graph.build_plan_at_index(plan)
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
            continue
        size = max(graph.get_workspace_size_plan_at_index(plan), 1)
        launch = partial(run, plan, torch.empty(size, dtype=torch.uint8, device="cuda"))
        candidates.append((device_us(launch, 4, seconds=0.01), launch))
        if len(candidates) == PLANS:
            break
    _, best = min(candidates, key=lambda candidate: candidate[0])
    out.zero_()
    best()
    error = check(out[-1].float().cpu().numpy() * out_step, expected, dtype)
    note = f"error={error:.1e} plans={[round(us, 1) for us, _ in candidates]}"
    bench.record(c.name, batch, dtype, device_us(best), note)


def main() -> None:
    bench = Bench("cudnn-graph")
    print(torch.cuda.get_device_name(), cudnn.backend_version(), cudnn.__version__)
    handle = cudnn.create_handle()
    for case in bench.convs:
        for batch in bench.batches:
            for dtype in bench.dtypes("f16", "int8"):
                with bench.attempt(case.name, batch, dtype):
                    time_conv(bench, handle, case, batch, dtype)


if __name__ == "__main__":
    main()
