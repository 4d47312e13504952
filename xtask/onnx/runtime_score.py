"""Counts the node tests that ONNX Runtime's CPU passes, of all whose types tensor8 supports."""

import numpy as np
import onnxruntime
from onnx.backend.test.case.test_case import TestCase

from node_cases import cases_of_supported_types, to_array


def passes(case: TestCase) -> bool:
    assert case.model and case.data_sets
    [(inputs, expected)] = case.data_sets
    feeds = {port.name: to_array(value) for port, value in zip(case.model.graph.input, inputs, strict=False)}
    try:
        found = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feeds)
    except Exception:
        return False
    return all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, case.rtol, case.atol, equal_nan=True)
        for ours, theirs in zip(found, map(to_array, expected), strict=True)
    )


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    cases = cases_of_supported_types()
    print(f"ONNX Runtime {onnxruntime.__version__} passes {sum(map(passes, cases))} of {len(cases)}")
