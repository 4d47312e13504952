"""Writes ONNX's own node tests: python node_cases.py OUT_DIR

The onnx wheel generates them, so the set depends on its version. A case is kept when all its operators are in
the default domain and none is in MISSING, and all its tensors have a type in DTYPES. These lists are separate
from the importer's, so that dropping an operator there makes tests fail.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from cases import Array, write_case

#: Operators that tensor8 does not have.
MISSING = frozenset({"ImageDecoder", "OptionalGetElement", "OptionalHasElement", "TfIdfVectorizer"})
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


def has_supported_ops(graph: GraphProto) -> bool:
    return all(
        node.domain in ("", "ai.onnx")
        and node.op_type not in MISSING
        and all(has_supported_ops(attribute.g) for attribute in node.attribute)
        for node in graph.node
    )


def has_supported_dtypes(model: ModelProto) -> bool:
    graph = onnx.shape_inference.infer_shapes(model).graph
    # Sequences and optionals read as UNDEFINED here, which rules them out.
    values = [*graph.input, *graph.output, *graph.value_info]
    dtypes = {value.type.tensor_type.elem_type for value in values}
    dtypes |= {tensor.data_type for tensor in graph.initializer}
    return dtypes <= DTYPES


def to_array(value: object) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def cases_of_supported_types() -> list[TestCase]:
    with warnings.catch_warnings():
        # Some generators overflow or divide by zero on purpose.
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return [case for case in cases if case.model and case.data_sets and has_supported_dtypes(case.model)]


def main(out_dir: Path) -> None:
    for case in cases_of_supported_types():
        if case.model and case.data_sets and has_supported_ops(case.model.graph):
            [(inputs, outputs)] = case.data_sets
            check = {"close": {"rtol": case.rtol, "atol": case.atol}}
            write_case(
                out_dir / case.name, "model.onnx", [*map(to_array, inputs)], [*map(to_array, outputs)], check
            )
            onnx.save(case.model, out_dir / case.name / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
