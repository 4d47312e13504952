"""Everyday networks with random weights, and their ONNX files as the usual tools write them by default."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import torchvision
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from common import Array

Example = tuple[torch.nn.Module, torch.Tensor]


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """A network's main output alone."""

    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return next(iter(self.net(x).values()))


def classifier(name: str) -> Callable[[], Example]:
    return lambda: (timm.create_model(name), torch.rand(1, 3, 224, 224))


NETWORKS: dict[str, Callable[[], Example]] = {
    "mobilenetv2": classifier("mobilenetv2_100"),
    "mobilenetv3": classifier("mobilenetv3_large_100"),
    "efficientnet_b0": classifier("efficientnet_b0"),
    "convnext_tiny": classifier("convnext_tiny"),
    "vit_base": classifier("vit_base_patch16_224"),
    "lraspp": lambda: (
        FirstOutput(torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)),
        torch.rand(1, 3, 320, 320),
    ),
    "bert_base": lambda: (
        FirstOutput(transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)),
        torch.ones(1, 128, dtype=torch.int64),
    ),
}
# Transformers are usually quantized without calibration.
DYNAMICALLY_QUANTIZED = {"vit_base", "bert_base"}


def build(name: str, batch: int) -> Example:
    torch.manual_seed(0)
    net, x = NETWORKS[name]()
    # Random weights need real batch statistics, or the activations vanish or explode.
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.3, 1.0)
    if x.is_floating_point():
        with torch.no_grad():
            net.train()(torch.rand(4, *x.shape[1:]))
    return net.eval(), x.expand(batch, *x.shape[1:]).contiguous()


class OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: Array) -> None:
        self.feeds = iter([{"x": x}])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def model_file(folder: Path, name: str, batch: int, dtype: str) -> Path:
    return folder / f"{name}_{batch}_{dtype}.onnx"


def input_file(folder: Path, name: str, batch: int) -> Path:
    return folder / f"{name}_{batch}.npy"


def export(folder: Path, name: str, batch: int, dtypes: set[str]) -> None:
    """Writes an input, and the model's files."""
    torch.set_num_threads(1)
    net, x = build(name, batch)
    f32, f16, int8 = (model_file(folder, name, batch, dtype) for dtype in ("f32", "f16", "int8"))
    np.save(input_file(folder, name, batch), x.numpy())
    with torch.no_grad():
        torch.onnx.export(net, (x,), f32, input_names=["x"], opset_version=17, dynamo=False)
    if "f16" in dtypes:
        onnx.save(convert_float_to_float16(onnx.load(f32), keep_io_types=True), f16)
    if "int8" in dtypes and name in DYNAMICALLY_QUANTIZED:
        quantization.quantize_dynamic(f32, int8, op_types_to_quantize=["MatMul", "Gemm"])
    elif "int8" in dtypes:
        quantization.quantize_static(f32, int8, OneSample(x.numpy()), per_channel=True)
