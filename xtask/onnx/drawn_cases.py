"""Writes small models that are drawn at random: python drawn_cases.py OUT_DIR [--full]

ONNX's node tests fix one opset and a few attributes, and make every operand an input. These vary all three,
and nest some nodes in subgraphs.
A draw is kept only if it is valid, and two judges agree on it: ONNX Runtime and ONNX's reference evaluator.
For the operators on packed bytes there is only the second.
"""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import draws
import layer_draws
import packed_draws
from cases import Array, write_case
from dice import BYTES, Dice, Node
from nesting import nest

FAMILIES = draws.FAMILIES + layer_draws.FAMILIES

# On the operands that are drawn, these round nowhere but in a QuantizeLinear after them.
EXACT = frozenset(
    """Conv ConvTranspose MatMul Gemm MaxPool GlobalMaxPool Add Sub Mul Sum Min Max Relu Clip Where Slice Pad
    Transpose Concat Gather Expand Tile Reshape Flatten Split Squeeze Unsqueeze""".split()
)


class Graph:
    """Each operand is as likely to be a constant as an input, unless all of them are constants."""

    def __init__(self, dice: Dice) -> None:
        self.dice, self.all_constant = dice, dice.number(0, 5) == 0
        self.nodes: list[NodeProto] = []
        self.feeds: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}

    def operand(self, array: Array | None) -> str:
        if array is None:
            return ""
        name = f"x{len(self.feeds) + len(self.constants)}"
        is_fed = not self.all_constant and (not self.feeds or self.dice.number(0, 2) == 0)
        (self.feeds if is_fed else self.constants)[name] = np.asarray(array)
        return name

    def add(self, op: str, inputs: list[str], outputs: int = 1, **attributes: Any) -> list[str]:
        names = [f"y{len(self.nodes)}_{index}" for index in range(outputs)]
        while not inputs[-1]:
            inputs.pop()
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names

    def through_q8(self, name: str, shape: Sequence[int]) -> str:
        """Quantizes and dequantizes, perhaps along an axis of `shape`."""
        dice = self.dice
        axis = dice.axes(len(shape))[0] if shape and dice.number(0, 2) == 0 else None
        each, attributes = ([], {}) if axis is None else ([shape[axis]], {"axis": axis})
        zero_points = dice.array(each, BYTES)
        encoding = [
            self.operand(dice.scales(each, -1)),
            self.operand(dice.pick([zero_points, zero_points // 8])),
        ]
        integers = self.add("QuantizeLinear", [name, *encoding], 1, **attributes)
        return self.add("DequantizeLinear", integers + encoding, 1, **attributes)[0]

    def model(self, outputs: list[str]) -> ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(
            self.nodes, "drawn", inputs, [*map(helper.make_empty_tensor_value_info, outputs)], constants
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.dice.opset)], ir_version=10
        )


def build(dice: Dice, node: Node) -> tuple[ModelProto, dict[str, Array]]:
    """In the QDQ form the floats come from integers, and the result goes back to them."""
    graph = Graph(dice)
    is_qdq = dice.opset >= 19 and "Quantize" not in node.op and dice.number(0, 2) > 0
    inputs = [graph.operand(operand) for operand in node.operands]
    is_qdq = is_qdq and any(
        operand is not None and operand.dtype == np.float32 for operand in node.operands[:2]
    )
    for index, operand in enumerate(node.operands[: 1 if node.op == "Resize" else 3] if is_qdq else []):
        if operand is not None and operand.dtype == np.float32 and dice.number(0, 5) > 0:
            inputs[index] = graph.through_q8(inputs[index], operand.shape)
    outputs = graph.add(node.op, inputs, node.outputs, **node.attributes)
    if is_qdq and dice.number(0, 3) > 0:
        activation = dice.pick(["", "", "Relu", "Clip"])
        bounds = [graph.operand(dice.array([])) for _ in range(2 * (activation == "Clip"))]
        outputs[0] = graph.through_q8(
            graph.add(activation, outputs[:1] + bounds)[0] if activation else outputs[0], []
        )
    return graph.model(outputs), graph.feeds


def is_defined(model: ModelProto, values: dict[str, Any]) -> bool:
    """Not so if a NaN is quantized, or if an int64 on the device needs more than 32 bits."""
    quantized = [values[node.input[0]] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    ports = [np.asarray(values[port.name]) for port in (*model.graph.input, *model.graph.output)]
    return not any(np.isnan(array).any() for array in quantized) and all(
        (array == array.astype("int32")).all() for array in ports if array.dtype == np.int64
    )


def judge(
    model: ModelProto, feeds: dict[str, Array], options: onnxruntime.SessionOptions
) -> tuple[ModelProto, list[Array]]:
    """The model with the types of its outputs, and ONNX Runtime's results. An invalid model raises."""
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    for output, port in zip(outputs, model.graph.output, strict=True):
        # The checker wants a rank, which inference cannot always find.
        if not port.type.tensor_type.HasField("shape"):
            dtype = helper.np_dtype_to_tensor_dtype(output.dtype)
            port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, [None] * output.ndim))
    onnx.checker.check_model(model)
    return model, outputs


def write_draw(out_dir: Path, seed: int, options: onnxruntime.SessionOptions) -> None:
    dice = Dice(seed)
    node = FAMILIES[seed % len(FAMILIES)](dice)
    try:
        flat, feeds = build(dice, node)
        model, outputs = judge(flat, feeds, options)
        values = ReferenceEvaluator(model).run(None, feeds, intermediate=True)
    except Exception:
        # Many draws mix an opset with a type or an attribute that it lacks.
        return
    assert isinstance(values, dict)
    tolerance = 2e-3 if outputs[0].dtype == np.float16 else 1e-4
    agree = all(
        output.shape == np.shape(values[port.name])
        and np.allclose(output, values[port.name], tolerance, tolerance, equal_nan=True)
        for output, port in zip(outputs, model.graph.output, strict=True)
    )
    if not agree or not is_defined(model, values):
        return
    # A result that is a tie but for rounding may be quantized either way.
    last = model.graph.node[-1]
    may_tie = node.op not in EXACT and node.op != last.op_type
    check = {"rtol": tolerance, "atol": float(values[last.input[1]]) if may_tie else tolerance}
    if dice.opset >= 11 and dice.number(0, 3) == 0:
        for _ in range(dice.number(1, 2)):
            nest(dice, flat, feeds)
        try:
            model, outputs = judge(flat, feeds, options)
        except Exception:
            # A scanned operand may be a size, which must not move.
            return
    folder = out_dir / f"test_drawn_{node.op}_{seed}"
    write_case(folder, "model.onnx", [*feeds.values()], outputs, {"close": check})
    onnx.save(model, folder / "model.onnx")


def write_packed_draw(out_dir: Path, seed: int) -> None:
    dice = Dice(seed)
    turn, family = divmod(seed, len(packed_draws.FAMILIES))
    node, dice.opset = packed_draws.FAMILIES[family](dice, turn), packed_draws.OPSET
    model, feeds = build(dice, node)
    outputs = ReferenceEvaluator(model).run(None, feeds)
    assert isinstance(outputs, list)
    [output], port = outputs, model.graph.output[0]
    dtype = helper.np_dtype_to_tensor_dtype(output.dtype)
    port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, output.shape))
    # A device may round to f16 another way, and may flush the least f32 scales to zero.
    check = {"rtol": 1e-3 if output.dtype == np.float16 else 1e-6, "atol": 1e-7 * (output.dtype.kind == "f")}
    folder = out_dir / f"test_drawn_{node.op}_{seed}"
    write_case(folder, "model.onnx", [*feeds.values()], outputs, {"close": check})
    onnx.save(model, folder / "model.onnx")


def main(out_dir: Path, count: int) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    warnings.simplefilter("ignore")
    for seed in range(count):
        write_draw(out_dir, seed, options)
    kept = len([*out_dir.glob("*/case.json")])
    if kept < count // 2:
        sys.exit(f"the judges agreed on only {kept} of {count} draws")
    for seed in range(count // 30):
        write_packed_draw(out_dir, seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), 40_000 if "--full" in sys.argv else 4_000)
