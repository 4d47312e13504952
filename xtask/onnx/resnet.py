"""Builds ResNet ONNX files from timm's weights: f32, and int8 by ONNX Runtime's quantizer.

Each maps "input" (f32 [batch, 3, 224, 224], normalized) to "logits" (f32 [batch, 1000]).
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from safetensors.numpy import load_file

from cases import Array

OPSET = 17
IR_VERSION = 8
BATCH_NORM_EPSILON = 1e-5
FORMATS = {"qdq": QuantFormat.QDQ, "qop": QuantFormat.QOperator}
ACTIVATIONS = {"s8": QuantType.QInt8, "u8": QuantType.QUInt8}


class ResNetBuilder:
    """Turns a timm ResNet state dict into an ONNX graph."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self.weights = weights
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []

    def constant(self, name: str, value: Array) -> str:
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv_bn(self, x: str, conv: str, bn: str, stride: int) -> str:
        w = self.weights
        scale = w[f"{bn}.weight"] / np.sqrt(w[f"{bn}.running_var"] + BATCH_NORM_EPSILON)
        kernel = w[f"{conv}.weight"] * scale[:, None, None, None]
        bias = w[f"{bn}.bias"] - w[f"{bn}.running_mean"] * scale
        size = kernel.shape[-1]
        return self.node(
            "Conv",
            [x, self.constant(f"{conv}.weight", kernel), self.constant(f"{conv}.bias", bias)],
            conv,
            kernel_shape=[size] * 2,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
        )

    def block(self, x: str, name: str, stride: int) -> str:
        # The stride sits on the block's first 3x3 convolution.
        bottleneck = f"{name}.conv3.weight" in self.weights
        strides = (1, stride, 1) if bottleneck else (stride, 1)
        y = x
        for i, conv_stride in enumerate(strides, start=1):
            y = self.conv_bn(y, f"{name}.conv{i}", f"{name}.bn{i}", conv_stride)
            if i < len(strides):
                y = self.node("Relu", [y], f"{name}.relu{i}")
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", [self.node("Add", [y, x], f"{name}.add")], name)

    def build(self, arch: str) -> ModelProto:
        x = self.node("Relu", [self.conv_bn("input", "conv1", "bn1", 2)], "relu1")
        x = self.node("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in range(1, 5):
            for index in itertools.count():
                name = f"layer{layer}.{index}"
                if f"{name}.conv1.weight" not in self.weights:
                    break
                x = self.block(x, name, stride=2 if layer > 1 and index == 0 else 1)
        x = self.node("Flatten", [self.node("GlobalAveragePool", [x], "pool")], "flatten")
        fc = [self.constant(name, self.weights[name]) for name in ("fc.weight", "fc.bias")]
        self.node("Gemm", [x, *fc], "logits", transB=1)

        graph = helper.make_graph(
            self.nodes,
            arch,
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        onnx.checker.check_model(model, full_check=True)
        return model


class PhotoReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, photos: Array) -> None:
        self.photos = iter(photos)

    def get_next(self) -> dict[str, Array] | None:
        photo = next(self.photos, None)
        return None if photo is None else {"input": photo[None]}


def write_float(arch: str, path: Path) -> None:
    weights = load_file(hf_hub_download(f"timm/{arch}.a1_in1k", "model.safetensors"))
    onnx.save(ResNetBuilder(weights).build(arch), path)


def write_int8(source: Path, path: Path, form: str, activation: str, photos: Array) -> None:
    """Weights are symmetric for each channel. Activations span their minimum and maximum on `photos`."""
    quantize_static(
        source,
        path,
        PhotoReader(photos),
        quant_format=FORMATS[form],
        per_channel=True,
        activation_type=ACTIVATIONS[activation],
        weight_type=QuantType.QInt8,
    )
