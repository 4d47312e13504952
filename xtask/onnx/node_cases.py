"""Writes ONNX's own node tests: python node_cases.py OUT_DIR

The onnx wheel generates them, so the set depends on its version. A case is kept when its operators are in OPS
and all its tensors have a type in DTYPES. These lists stand apart from the importer's on purpose: dropping an
operator there makes tests fail, not vanish.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from cases import Array, write_case

OP_GROUPS = {
    "convolution": "Conv ConvInteger QLinearConv ConvTranspose Col2Im",
    "quantization": "QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    "matmul": "MatMul MatMulInteger QLinearMatMul Gemm",
    "reduce": """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
        ReduceMin ReduceProd ReduceSum ReduceSumSquare ArgMax ArgMin""",
    "softmax": "Softmax LogSoftmax",
    "normalization": "LayerNormalization BatchNormalization",
    "pooling": "MaxPool AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool",
    "index": "GatherElements GatherND",
    "resize": "Resize",
    "elementwise": """Abs Add And Cast CastLike Ceil Clip Cos Div Equal Erf Exp Floor
        Gelu Greater GreaterOrEqual HardSigmoid HardSwish LeakyRelu Less LessOrEqual
        Log Max Min Mul Neg Not Or Pow PRelu Reciprocal Relu Round Sigmoid Sin Sqrt
        Sub Sum Tanh Where IsNaN Mod""",
    "shape": """Concat Constant ConstantOfShape Expand Flatten Gather Identity Pad
        Range Reshape Shape Size Slice Split Squeeze Tile Transpose Unsqueeze""",
}
OPS = frozenset(op for group in OP_GROUPS.values() for op in group.split())
DTYPES = frozenset(
    {
        TensorProto.FLOAT,
        TensorProto.FLOAT16,
        TensorProto.INT8,
        TensorProto.UINT8,
        TensorProto.INT32,
        TensorProto.INT64,
        TensorProto.BOOL,
    }
)


def has_supported_ops(model: ModelProto) -> bool:
    return all(n.domain in ("", "ai.onnx") and n.op_type in OPS for n in model.graph.node)


def has_supported_dtypes(model: ModelProto) -> bool:
    graph = onnx.shape_inference.infer_shapes(model).graph
    # Sequences and optionals read as UNDEFINED here, which rules them out.
    values = [*graph.input, *graph.output, *graph.value_info]
    dtypes = {value.type.tensor_type.elem_type for value in values}
    dtypes |= {tensor.data_type for tensor in graph.initializer}
    return dtypes <= DTYPES


def to_array(value: object) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def main(out_dir: Path) -> None:
    with warnings.catch_warnings():
        # Some generators overflow or divide by zero on purpose.
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    for case in cases:
        if (
            case.model
            and case.data_sets
            and has_supported_ops(case.model)
            and has_supported_dtypes(case.model)
        ):
            [(inputs, outputs)] = case.data_sets
            check = {"close": {"rtol": case.rtol, "atol": case.atol}}
            write_case(
                out_dir / case.name, "model.onnx", [*map(to_array, inputs)], [*map(to_array, outputs)], check
            )
            onnx.save(case.model, out_dir / case.name / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
